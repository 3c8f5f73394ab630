"""The CPU's counterpart of `torch.cuda.empty_cache`."""

import ctypes


def release_freed_memory() -> None:
    """glibc keeps what a process has freed. The trainer and the sampler take turns, so each would hold its peak."""
    ctypes.CDLL(None).malloc_trim(0)
