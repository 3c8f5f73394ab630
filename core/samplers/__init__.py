"""Samplers that need no Ray. Each follows `verl_arena.types.sampling.Sampler`."""
