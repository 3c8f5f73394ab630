"""A study's runs, each prepared as it would be alone, and which of them can share their workers."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from filelock import FileLock
from omegaconf import DictConfig, OmegaConf, open_dict

from verl_arena.errors import ArenaError
from verl_arena.hydra_config.compose import compose
from verl_arena.hydra_config.errors import config_errors
from verl_arena.hydra_config.plain import flatten, resolved
from verl_arena.hydra_config.study_file import Study, run_folder_of
from verl_arena.plugins.instance_config import INSTANCES, sampler_rank
from verl_arena.plugins.launch.cluster import Shipper
from verl_arena.plugins.launch.forks import fork_workers_from, start_fork_server
from verl_arena.plugins.launch.opening import open_run
from verl_arena.plugins.launch.preflight import prepare
from verl_arena.results.console import printable
from verl_arena.settings.arena import ActorSettings
from verl_arena.settings.run import Settings
from verl_arena.storage.run_folder import RunFolder
from verl_arena.storage.study_folder import StudyFolder
from verl_arena.types.match import BASE

_AT_THE_END = 10**9
"""As a frequency in steps."""
_warned: set[str] = set()
_WORKERS_SECTIONS = ("actor_rollout_ref", "ray_kwargs", "transfer_queue", "global_profiler")
_READ_BY_THE_TRAINER_ALONE = (
    "*.rollout.n",
    "*.rollout.seed",
    "*.rollout.temperature",
    "*.rollout.top_?",
    "*.rollout.val_kwargs.*",
    "*.rollout.agent.*",
    "*.rollout.trace.*",
    "*.rollout.prompt_length",
    "*.rollout.response_length",
    "*.rollout_n",
    "*.actor.ppo_mini_batch_size",
    # A policy's update brings these along.
    *(f"*.actor.{name}" for name in vars(ActorSettings())),
    "*.optim.clip_grad",
    "*.optim.lr",
    "*.optim.lr_warmup_steps*",
    "*.optim.min_lr_ratio",
    "*.optim.num_cycles",
    # `shared_config` gives these two room for every run.
    "*.rollout.max_model_len",
    "*.vllm.max_loras",
)


@dataclass(eq=False)
class Job:
    arm: str
    seed: int
    config: DictConfig
    run: RunFolder
    settings: Settings
    total_steps: int
    finished: bool
    workers: str
    """Equal for runs that can take turns on the same workers and samplers."""
    lock: FileLock

    def __str__(self) -> str:
        return f"{printable(self.arm)}, seed {self.seed}"


def open_job(
    study: Study,
    arm: str,
    seed: int,
    folder: StudyFolder,
    config_dir: Path | None,
    more: Sequence[str],
    shipper: Shipper,
) -> Job:
    """Check the run's config, claim its folder and write its inputs."""
    try:
        with config_errors():
            config = compose(study.overrides_of(arm, seed, more), config_dir)
            fork_server = start_fork_server(config)
            _fit_into_study(config, arm, seed, folder)
            plan = prepare(config)
            if plan.changes:
                raise ArenaError(f"{plan.run.path} was started with other settings: {'; '.join(plan.changes)}.")
            if not plan.val and (not study.metric or study.metric.startswith("val/")):
                raise ArenaError(f"there are no validation problems to measure {study.metric or 'its score'} on.")
            if study.metric == "val/acc" and plan.arena.game:
                raise ArenaError("a game has no val/acc. Give the study a `metric`, such as val/payoff.")
            if study.metric == "val/acc" and not plan.arena.settings.has_right_answers:
                raise ArenaError("a reward model gives no val/acc. Give the study the `metric` val/score.")
            workers = _workers_of(config, plan.arena.settings)
            lock = open_run(plan, config, shipper)
    except ArenaError as error:
        raise ArenaError(f"{arm}, seed {seed}: {error}") from None
    for line in plan.header:
        if line.startswith("warning") and line not in _warned:
            _warned.add(line)
            print(f"{line} ({arm})")
    fork_workers_from(fork_server, config)
    if not plan.run.log.exists():
        plan.run.log.write_text(f"This run is part of a study, whose log is {folder.log}\n", encoding="utf-8")
    return Job(arm, seed, config, plan.run, plan.arena.settings, plan.loop.total_steps, plan.finished, workers, lock)


def shared_config(jobs: Sequence[Job], folder: StudyFolder) -> DictConfig:
    """The first job's, with room in the samplers for all of them, and the list of those that follow."""
    config = jobs[0].config.copy()
    rollout = config.actor_rollout_ref.rollout
    rollout.max_model_len = max(job.config.actor_rollout_ref.rollout.max_model_len for job in jobs)
    # An earlier run's adapter stays in vLLM until a later one takes its name.
    adapters = {name for job in jobs for name in job.settings.adapter_labels}
    rollout.engine_kwargs.vllm.max_loras = len(adapters) + max(job.settings.snapshots_held for job in jobs) + 1
    with open_dict(config):
        del config["hydra"]
        config.study = {"folder": str(folder.path), "later_runs": [str(job.run.path) for job in jobs[1:]]}
    return config


def _fit_into_study(config: DictConfig, arm: str, seed: int, folder: StudyFolder) -> None:
    trainer = config.trainer
    path = run_folder_of(folder.path, arm, seed)
    config.arena.arm = arm.replace("${", "\\${")
    trainer.default_local_dir = str(path)
    trainer.experiment_name = f"{trainer.experiment_name or folder.path.name}-{path.parent.name}-{seed}"
    # The last validation is the run's score, and the last checkpoint shows that it is finished.
    for key in ("test_freq", "save_freq"):
        if trainer[key] <= 0:
            trainer[key] = _AT_THE_END


def _workers_of(config: DictConfig, settings: Settings) -> str:
    if config.critic.enable or INSTANCES in config or not config.actor_rollout_ref.model.lora_rank:
        # Only one model's adapters have a way back to their first weights.
        return config.trainer.default_local_dir
    found = flatten(resolved(config, _WORKERS_SECTIONS))
    kept = {
        key: value
        for key, value in found.items()
        if not any(fnmatchcase(key, pattern) for pattern in _READ_BY_THE_TRAINER_ALONE)
    }
    machines = [config.trainer.device, config.trainer.nnodes, config.trainer.n_gpus_per_node]
    # What these files register with verl stays registered.
    imports = OmegaConf.to_container(config.arena.imports, resolve=True)
    rank = max(settings.lora_rank, sampler_rank(settings.seat_table.bases[BASE]))
    return json.dumps([kept, machines, imports, config.arena.fork_workers, rank], sort_keys=True)
