"""Plumbing that knows nothing about training."""
