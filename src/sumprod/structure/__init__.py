"""Questions about the graph alone."""
