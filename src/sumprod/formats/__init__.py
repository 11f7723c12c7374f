"""File formats, each with a `parse` from text to a model and a `render` from a model to text."""
