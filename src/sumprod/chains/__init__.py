"""Models of sequences: hidden Markov models, conditional random fields and state-space models."""
