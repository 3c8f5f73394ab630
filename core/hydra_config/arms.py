"""Sorting run folders into arms: runs whose configs differ in their seeds alone."""

import json
from collections.abc import Sequence
from typing import Any

from omegaconf import DictConfig

from verl_arena.errors import ArenaError
from verl_arena.hydra_config.compose import saved_config
from verl_arena.hydra_config.identity import SEED_KEYS, experiment_of, without_copy_folders
from verl_arena.results.comparison import Arm
from verl_arena.results.metrics import tokens_spent
from verl_arena.storage.run_folder import RunFolder

_KEYS_IN_A_NAME = 3


def arms_of(runs: Sequence[RunFolder]) -> tuple[list[Arm], list[str]]:
    """The arms in the order in which they first appear, and a sentence for each run that is left out."""
    groups: dict[str, list[tuple[RunFolder, DictConfig]]] = {}
    left_out = []
    for run in runs:
        config = saved_config(run)
        if _is_finished(config, run):
            identity = json.dumps([config.arena.get("arm"), _setting(config)], sort_keys=True)
            groups.setdefault(identity, []).append((run, config))
        else:
            left_out.append(f"{run.path} has not finished, and is left out.")
    names = _names([members[0][1] for members in groups.values()])
    return [_arm(name, members) for name, members in zip(names, groups.values(), strict=True)], left_out


def _is_finished(config: DictConfig, run: RunFolder) -> bool:
    rows = run.read_metrics()
    budget = config.arena.get("token_budget")
    if budget and tokens_spent(rows) >= budget:
        return True
    return bool(rows) and rows[-1]["step"] >= config.trainer.total_training_steps


def _setting(config: DictConfig) -> dict[str, Any]:
    found = {key: without_copy_folders(value) for key, value in experiment_of(config).items()}
    found["trainer.total_training_steps"] = config.trainer.total_training_steps
    found["arena.token_budget"] = config.arena.get("token_budget")
    return {key: value for key, value in found.items() if key not in SEED_KEYS and value is not None}


def _names(configs: Sequence[DictConfig]) -> list[str]:
    """Each arm's own name or its experiment's, and where those are shared, the keys that tell the arms apart."""
    labels = [config.arena.get("arm") or config.trainer.experiment_name for config in configs]
    settings = [_setting(config) for config in configs]
    names: list[str] = []
    for label, own in zip(labels, settings, strict=True):
        namesakes = [setting for other, setting in zip(labels, settings, strict=True) if other == label]
        keys = dict.fromkeys(key for setting in namesakes for key in setting)
        differing = [key for key in keys if any(setting.get(key) != own.get(key) for setting in namesakes)]
        shown = [f"{key.rpartition('.')[2]}={str(own.get(key))[-24:]}" for key in differing[:_KEYS_IN_A_NAME]]
        name = " ".join([label, *shown])
        names.append(f"{name} #{len(names) + 1}" if name in names else name)
    return names


def _arm(name: str, members: Sequence[tuple[RunFolder, DictConfig]]) -> Arm:
    by_seed: dict[int, RunFolder] = {}
    for run, config in members:
        seed = config.arena.seed
        if seed in by_seed:
            raise ArenaError(f"{by_seed[seed].path} and {run.path} are both seed {seed} of {name}. Leave one out.")
        by_seed[seed] = run
    rows = {seed: run.read_metrics() for seed, run in sorted(by_seed.items())}
    return Arm(name, rows, budget=members[0][1].arena.get("token_budget"))
