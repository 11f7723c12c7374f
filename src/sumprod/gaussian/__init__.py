"""Linear-Gaussian models on any graph."""
