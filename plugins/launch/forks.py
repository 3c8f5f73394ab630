"""Starting the fork server, and telling Ray of it.

Only for a run on this machine's CPUs: importing verl beside a GPU starts CUDA, which does not survive a fork.
"""

import functools
import importlib
import logging
import os
import shlex
import sys

import numpy
import ray
import torch
from hydra.core.global_hydra import GlobalHydra
from omegaconf import DictConfig, OmegaConf
from ray._private.utils import get_visible_accelerator_ids
from verl.plugin.platform.platform_manager import set_platform
from verl.utils.logging_utils import set_basic_config

from verl_arena.plugins import startup
from verl_arena.plugins.forking import client
from verl_arena.plugins.forking.server import start_server
from verl_arena.plugins.launch.hardware import cluster_address

_PRELOADED = ("verl_arena.plugins.trainer", "verl_arena.plugins.rollout.embedded")


def start_fork_server(config: DictConfig) -> str | None:
    """Returns its address, if the run can use one. Call it before a user's code runs, or workers inherit that."""
    ruled_out = (
        not config.arena.fork_workers,
        sys.platform != "linux",
        config.trainer.device != "cpu" or torch.cuda.is_available(),
        cluster_address(config),
        # A fork would have neither another interpreter, nor other packages, nor variables that are read at its start.
        _has_own_runtime(config),
        # This sets the hash seed, which is such a variable.
        config.actor_rollout_ref.rollout.full_determinism,
    )
    return None if any(ruled_out) else _server()


def fork_workers_from(address: str | None, config: DictConfig) -> None:
    if address:
        command = shlex.join([sys.executable, "-I", "-S", client.__file__, address])
        OmegaConf.update(config.ray_kwargs.ray_init, "runtime_env.py_executable", command, force_add=True)


def _has_own_runtime(config: DictConfig) -> bool:
    runtime = OmegaConf.select(config, "ray_kwargs.ray_init.runtime_env") or {}
    return any(runtime.values())


@functools.cache
def _server() -> str:
    return start_server(_prepare_server, _prepare_worker)


def _prepare_server() -> None:
    """Undo what made this process the driver, and make the imports that workers would."""
    from verl_arena.plugins.cpu.platform import CpuPlatform

    ray._raylet.setproctitle("verl-arena fork server")
    GlobalHydra.instance().clear()
    logging.root.handlers.clear()
    set_basic_config(logging.WARNING)
    set_platform(CpuPlatform())
    # It was imported before it could be told the number of cores, and would warn of that at every call.
    logging.getLogger("transfer_queue.utils.common").setLevel(logging.ERROR)
    startup.collect_less_often()
    for module in _PRELOADED:
        importlib.import_module(module)


def _prepare_worker() -> None:
    torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"].partition(",")[0]))
    # Ray read CUDA_VISIBLE_DEVICES when it was imported, and the run may have added to it since.
    ray._private.worker.global_worker.original_visible_accelerator_ids = get_visible_accelerator_ids()
    # Python reseeds its own generator in a fork, and these two do not.
    numpy.random.seed()
    torch.seed()
