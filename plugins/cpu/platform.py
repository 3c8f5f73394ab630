"""A verl platform for machines without an accelerator. Only a `hardware=cpu` run's processes register it."""

from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import psutil
import torch
from verl.plugin.platform.platform_base import PlatformBase
from verl.plugin.platform.platform_manager import PlatformRegistry

from verl_arena.plugins.names import CPU_PLATFORM
from verl_arena.utils.memory import release_freed_memory


def _nothing(*args: Any, **kwargs: Any) -> None:
    return None


def _zero(*args: Any, **kwargs: Any) -> int:
    return 0


# What verl asks of `torch.cuda`.
_DEVICE = SimpleNamespace(
    **dict.fromkeys(("synchronize", "set_device", "reset_peak_memory_stats"), _nothing),
    **dict.fromkeys(("memory_allocated", "memory_reserved", "max_memory_allocated", "max_memory_reserved"), _zero),
    empty_cache=release_freed_memory,
    is_available=lambda: False,
    current_device=lambda: "cpu",
    get_device_name=lambda *args: "CPU",
    mem_get_info=lambda *args: (psutil.virtual_memory().available, psutil.virtual_memory().total),
    manual_seed=torch.manual_seed,
    get_rng_state=torch.get_rng_state,
    set_rng_state=torch.set_rng_state,
)


@PlatformRegistry.register(platform=CPU_PLATFORM)
class CpuPlatform(PlatformBase):
    device_name = "cpu"
    vendor_name = "cpu"
    device_module = _DEVICE
    set_device = synchronize = set_allocator_settings = empty_cache = _nothing
    profiler_start = profiler_stop = cudart = _nothing
    nvtx_range = nullcontext

    def is_available(self) -> bool:
        return True

    def current_device(self) -> str:
        return "cpu"

    def device_count(self) -> int:
        return 1

    def manual_seed(self, seed: int) -> None:
        torch.manual_seed(seed)

    manual_seed_all = manual_seed

    def get_device_capability(self, device_index: int = 0) -> tuple[None, None]:
        return None, None

    def communication_backend_name(self) -> str:
        return "gloo"

    def is_ipc_supported(self) -> bool:
        return False

    # verl places one worker on each "GPU", so the run gives Ray a logical one for each rank.
    def ray_resource_name(self) -> str:
        return "GPU"

    def visible_devices_envvar(self) -> str:
        return "CUDA_VISIBLE_DEVICES"

    def ray_noset_envvars(self) -> list[str]:
        return ["RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES"]
