"""From messages to tokens and back, and reading what a model wrote."""
