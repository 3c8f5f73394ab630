"""Claiming the run folder, and writing a prepared run's inputs to it."""

import shutil
from pathlib import Path

from filelock import FileLock, Timeout
from omegaconf import DictConfig, OmegaConf

from verl_arena.errors import ArenaError
from verl_arena.hydra_config.paths import files_of
from verl_arena.plugins.launch.cluster import Shipper
from verl_arena.plugins.launch.preflight import Plan
from verl_arena.storage.run_folder import RunFolder
from verl_arena.utils.files import replace_text
from verl_arena.utils.notices import listening


def open_run(plan: Plan, config: DictConfig, shipper: Shipper | None = None) -> FileLock:
    """The claim lasts as long as the lock is kept."""
    run = plan.run
    run.path.mkdir(parents=True, exist_ok=True)
    lock = claim_run(run)
    resumes_itself = run.holds(plan.checkpoint)
    if resumes_itself and plan.finished:
        return lock

    if resumes_itself:
        _keep_config(run, plan.step)
    with listening(lambda line: None if line in plan.header else plan.header.append(line)):
        aside = run.rewind(plan.step if resumes_itself else None, files_of(config).step_folders)
    if aside:
        plan.header.append(f"            {'later steps' if resumes_itself else 'earlier results'} moved to {aside}")

    if plan.on_cluster:
        (shipper or Shipper(run.path)).ship(config)
    run.write_problems("train", plan.train)
    run.write_problems("val", plan.val)
    _save_config(run, config)
    return lock


def claim_run(run: RunFolder) -> FileLock:
    return claim(run.lock, f"Another run is using {run.path}. Set trainer.default_local_dir.")


def claim(path: Path, refusal: str) -> FileLock:
    """Take a lock, or raise the refusal if another process has it."""
    lock = FileLock(path)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise ArenaError(refusal) from None
    return lock


def _keep_config(run: RunFolder, step: int) -> None:
    """The one that trained the steps so far, since this start's may differ."""
    kept = run.config_until(step)
    if run.config.exists() and not kept.exists():
        kept.parent.mkdir(exist_ok=True)
        shutil.copy(run.config, kept)


def _save_config(run: RunFolder, config: DictConfig) -> None:
    saved = config.copy()
    OmegaConf.set_struct(saved, False)
    del saved["hydra"]
    # Resolving this one would import the whole trainer here.
    saved.trainer.v1.trainer_mode = "arena"
    replace_text(run.config, OmegaConf.to_yaml(saved, resolve=True))
