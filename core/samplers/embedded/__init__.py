"""A sampler on transformers, with a continuous batch and an adapter for each row."""

from verl_arena.samplers.embedded.sampler import EmbeddedSampler, device_memory, local_device

__all__ = ["EmbeddedSampler", "device_memory", "local_device"]
