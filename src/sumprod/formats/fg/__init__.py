"""libDAI's format for factor graphs."""
