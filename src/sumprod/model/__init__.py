"""Variables, factors, graphs, evidence, results and the engine protocol."""
