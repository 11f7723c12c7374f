"""`.sumprod`, the project's own format: a zip of one JSON manifest and a few flat arrays."""
