"""Fitting Ray and the sampler to the machine that the run is on."""

import importlib.util
import os
from pathlib import Path

import torch
from omegaconf import DictConfig, OmegaConf

from verl_arena.errors import ArenaError
from verl_arena.plugins.instance_config import INSTANCES
from verl_arena.plugins.launch.loopback import NO_USAGE_REPORTS
from verl_arena.plugins.names import CPU_PLATFORM
from verl_arena.plugins.resources import CPUS_A_RANK, Needs
from verl_arena.settings.run import Settings
from verl_arena.utils.machine import usable_cores

_SPARE_CPUS = 4
"""For Ray tasks that a user's own code starts."""
_CPU_SETUP = "verl_arena.plugins.cpu.spinning.set_up_worker"
_GPU_SETUP = "verl_arena.plugins.startup.collect_less_often"
_VISIBLE = "CUDA_VISIBLE_DEVICES"
_NO_DEVICE = 1000


def check_hardware(config: DictConfig, detected: bool) -> None:
    """Refuse hardware that this machine cannot be. `detected` says that the user named none."""
    on_cpu = config.trainer.device == "cpu"
    if on_cpu and detected and cluster_address(config):
        raise ArenaError(
            "This run names a cluster or several nodes, and this machine has no GPU. Say which you mean: "
            "hardware=gpu with trainer.n_gpus_per_node, or hardware=cpu."
        )
    if not on_cpu and config.trainer.n_gpus_per_node == 0:
        raise ArenaError(
            "hardware=gpu, but torch sees no GPU on this machine. If it is a cluster's head node, set "
            "trainer.n_gpus_per_node and RAY_ADDRESS; otherwise use hardware=cpu."
        )


def check_this_machine(config: DictConfig, settings: Settings) -> None:
    """Refuse a run with a Ray of its own that needs more GPUs, or another sampler, than this machine has."""
    wanted = config.trainer.n_gpus_per_node
    seen = torch.cuda.device_count()
    if config.trainer.device != "cpu" and wanted > seen:
        raise ArenaError(f"trainer.n_gpus_per_node={wanted}, and torch sees {seen} GPUs on this machine.")
    in_all = Needs.of(config, settings).gpus
    if config.trainer.device != "cpu" and in_all > seen:
        raise ArenaError(
            f"Including the GPUs dedicated to single models and to the samplers, the run needs {in_all} GPUs, and "
            f"torch sees {seen} on this machine. Lower trainer.n_gpus_per_node, which is all of them by default."
        )
    if "vllm" in config.actor_rollout_ref.rollout.name and not importlib.util.find_spec("vllm"):
        raise ArenaError(
            "vLLM is not installed. Install the `gpu` extra, or set actor_rollout_ref.rollout.name=embedded."
        )


def configure_backends(config: DictConfig, settings: Settings) -> None:
    rollout, init = config.actor_rollout_ref.rollout, config.ray_kwargs.ray_init
    rollout.name = "arena_" + rollout.name.removeprefix("arena_")
    # One slot stays empty: in a mixed batch, vLLM's CPU kernels give the base's rows the last slot's adapter.
    slots = len(settings.adapter_labels) + settings.snapshots_held + 1
    OmegaConf.update(rollout, "engine_kwargs.vllm.max_loras", slots, force_add=True)
    if rollout.max_model_len is None:
        rollout.max_model_len = config.data.max_prompt_length + config.data.max_response_length
    needs = Needs.of(config, settings)
    if address := cluster_address(config):
        OmegaConf.update(init, "address", address, force_add=True)
    else:
        _size_own_ray(config, needs)
    if not OmegaConf.select(init, hook := "runtime_env.worker_process_setup_hook"):
        OmegaConf.update(init, hook, _CPU_SETUP if config.trainer.device == "cpu" else _GPU_SETUP, force_add=True)
    own = OmegaConf.select(init, "runtime_env.env_vars", default={})
    OmegaConf.update(init, "runtime_env.env_vars", {**_environment(config, needs), **own}, force_add=True)


def cluster_address(config: DictConfig) -> str | None:
    """Return the address of the Ray cluster that the run joins, or None if it starts its own."""
    address = config.ray_kwargs.ray_init.get("address") or os.environ.get("RAY_ADDRESS")
    if address == "local" and config.trainer.nnodes > 1:
        raise ArenaError(f"trainer.nnodes={config.trainer.nnodes} needs a cluster, and the Ray address is `local`.")
    if not address and config.trainer.nnodes > 1:
        return "auto"
    return None if address in (None, "", "local") else address


def listing_logical_gpus(config: DictConfig) -> dict[str, str]:
    """Return what lets a CPU run's own Ray count a GPU for each rank, where the user has hidden the real ones.

    Ray refuses to count more than the variable lists. CUDA reads it up to the first id that names no device.
    """
    wanted, listed = config.ray_kwargs.ray_init.get("num_gpus"), os.environ.get(_VISIBLE)
    if config.trainer.device != "cpu" or not wanted or listed is None:
        return {}
    absent = (str(_NO_DEVICE + rank) for rank in range(wanted))
    return {_VISIBLE: ",".join([*filter(None, [listed]), *absent])}


def _size_own_ray(config: DictConfig, needs: Needs) -> None:
    init = config.ray_kwargs.ray_init
    if init.num_cpus is not None and init.num_cpus < needs.cpus:
        raise ArenaError(
            f"ray_kwargs.ray_init.num_cpus={init.num_cpus} would leave the run waiting: it reserves {needs.cpus} "
            f"({CPUS_A_RANK} per GPU, and {needs.queue_cpus} for TransferQueue). Ray's CPUs are only logical "
            "resources, so unset the key."
        )
    sizes = {"address": "local", "num_cpus": init.num_cpus or max(usable_cores(), needs.cpus + _SPARE_CPUS)}
    if config.trainer.device == "cpu":
        sizes["num_gpus"] = needs.gpus
    # Workers that Ray starts ahead of need lack the run's environment, so they would only ever sit idle.
    system: dict[str, int] = {"enable_worker_prestart": False, "prestart_worker_first_driver": False}
    if "RAY_worker_niceness" not in os.environ:
        # At Ray's own 15, a worker gets a thirtieth of a core that another program wants.
        system["worker_niceness"] = 0
    sizes["_system_config"] = {**system, **(init.get("_system_config") or {})}
    for key, value in sizes.items():
        OmegaConf.update(init, key, value, force_add=True)


def _environment(config: DictConfig, needs: Needs) -> dict[str, str]:
    """Return the variables for Ray's processes."""
    environment = {"VLLM_USE_V2_MODEL_RUNNER": "0", **NO_USAGE_REPORTS}
    if not cluster_address(config):
        # The workers would inherit the one that `on_this_machine` gives Ray.
        environment["HOME"] = str(Path.home())
    if os.environ.get("ROCR_VISIBLE_DEVICES") and not torch.version.hip:
        # Slurm sets AMD's variable beside NVIDIA's, and verl's worker raises at that.
        environment["ROCR_VISIBLE_DEVICES"] = ""
    if config.trainer.device != "cpu":
        return environment
    # Ray would give each process one thread.
    threads = os.environ.get("OMP_NUM_THREADS") or str(max(1, usable_cores() // config.trainer.n_gpus_per_node))
    # The driver's platform was fixed before there was a config, so only Ray's processes can be told.
    environment |= {"VERL_PLATFORM": CPU_PLATFORM, "OMP_NUM_THREADS": threads, "TQ_NUM_THREADS": threads}
    if needs.gpus > 1 or INSTANCES in config:
        # Each of vLLM's servers would bind itself to the same cores.
        environment["VLLM_CPU_OMP_THREADS_BIND"] = "nobind"
    return environment
