"""The NET language of Hugin, for networks of discrete chance nodes."""
