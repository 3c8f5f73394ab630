"""Reward functions, each in the signature of verl's `compute_score`."""
