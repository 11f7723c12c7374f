"""Ready-made models. Each builds a model and calls an engine, and holds no message rule."""
