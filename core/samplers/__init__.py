"""Samplers that need no Ray. Each follows `verl_arena.sampling.Sampler`."""
