"""Sorting run folders into arms: runs whose configs differ in their seeds alone."""

import itertools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from verl_arena.errors import ArenaError
from verl_arena.hydra_config.compose import saved_config
from verl_arena.hydra_config.identity import SEED_KEYS, experiment_of, without_copy_folders
from verl_arena.results.comparison import Arm
from verl_arena.results.metrics import tokens_spent
from verl_arena.storage.run_folder import RunFolder

_KEYS_IN_A_NAME = 3


@dataclass(frozen=True)
class _Run:
    """What a comparison needs of one run, read once."""

    path: Path
    label: str
    """Its arm's own name, or else its experiment's."""
    seed: int
    token_budget: int | None
    setting: dict[str, Any]
    """The keys that tell its arm from another."""
    rows: list[dict[str, Any]]


def arms_of(runs: Sequence[RunFolder]) -> tuple[list[Arm], list[str]]:
    """Return the arms in the order in which they first appear, and a sentence for each run that is left out."""
    groups: dict[str, list[_Run]] = {}
    left_out = []
    for run in runs:
        config, rows = saved_config(run), run.read_metrics()
        arm, budget = config.arena.get("arm"), config.arena.get("token_budget")
        steps = config.trainer.total_training_steps
        if share_done(rows, steps, budget) < 1:
            left_out.append(f"{run.path} has not finished, and is left out.")
            continue
        length = {"trainer.total_training_steps": steps, "arena.token_budget": budget}
        setting = _setting(experiment_of(config) | length)
        member = _Run(run.path, arm or config.trainer.experiment_name, config.arena.seed, budget, setting, rows)
        groups.setdefault(json.dumps([arm, setting], sort_keys=True), []).append(member)
    names = _names([members[0] for members in groups.values()])
    return list(map(_arm, names, groups.values())), left_out


def share_done(rows: Sequence[Mapping[str, Any]], total_steps: int, token_budget: int | None) -> float:
    """Return how far the run with these metrics has come, by its steps or by its token budget."""
    by_steps = rows[-1]["step"] / total_steps if rows else 0.0
    by_tokens = tokens_spent(rows) / token_budget if token_budget else 0.0
    return min(1.0, max(by_steps, by_tokens))


def _setting(keys: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: without_copy_folders(value) for key, value in keys.items() if key not in SEED_KEYS and value is not None
    }


def _names(firsts: Sequence[_Run]) -> list[str]:
    """Name each arm by its first run's label, and where labels are shared, by the keys that tell the arms apart."""
    names: list[str] = []
    for run in firsts:
        namesakes = [other.setting for other in firsts if other.label == run.label]
        keys = dict.fromkeys(key for setting in namesakes for key in setting)
        differing = [key for key in keys if any(setting.get(key) != run.setting.get(key) for setting in namesakes)]
        shown = [f"{key.rpartition('.')[2]}={str(run.setting.get(key))[-24:]}" for key in differing[:_KEYS_IN_A_NAME]]
        name = " ".join([run.label, *shown])
        names.append(f"{name} #{len(names) + 1}" if name in names else name)
    return names


def _arm(name: str, members: Sequence[_Run]) -> Arm:
    by_seed = sorted(members, key=lambda run: run.seed)
    for first, second in itertools.pairwise(by_seed):
        if first.seed == second.seed:
            raise ArenaError(f"{first.path} and {second.path} are both seed {first.seed} of {name}. Leave one out.")
    return Arm(name, {run.seed: run.rows for run in by_seed}, budget=members[0].token_budget)
