"""A policy's weights and its learning rate."""
