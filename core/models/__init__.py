"""The base model: where it is, its attention, and its size."""
