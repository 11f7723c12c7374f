"""XDSL, the format of GeNIe and SMILE."""
