"""Tools: what a model is told of one, how its calls are read, and where they go."""
