"""A study: arms by seeds, and what is claimed of them."""

import hashlib
import itertools
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from verl_arena.errors import ArenaError
from verl_arena.hydra_config.overrides import overridden_keys
from verl_arena.utils.validation import Count, NonNegative, Strict, parse

MAX_RUNS = 500
"""Each holds its folder's lock, an open file, for as long as the study lasts."""
SWEEP_HELPER = "+arena=base"
"""Hydra leaves a swept recipe out of the sweep's own config, and with it our callback, unless this brings it in."""

_OWN_KEYS = {
    "recipe": "give each arm a `recipe`",
    "arena.seed": "list the `seeds`",
    "arena.arm": "an arm's name is its key in `arms`",
    "trainer.default_local_dir": "name the study's folder with --folder",
    "trainer.resume_mode": "a study always resumes; for a new start, name another --folder",
    "trainer.resume_from_path": "start a policy from an adapter with arena.policies.NAME.adapter",
}
_LONGEST_FOLDER_NAME = 100


@dataclass(frozen=True)
class ArmSettings(Strict):
    recipe: str
    overrides: tuple[str, ...] = ()


@dataclass(frozen=True)
class Study(Strict):
    arms: dict[str, ArmSettings]
    """By name. Differences are given as a later arm minus an earlier one, so a baseline comes first."""
    seeds: tuple[NonNegative, ...]
    claim: str = ""
    tokens: Count | None = None
    """Each run's `arena.token_budget`."""
    metric: str | None = None
    """A run's score is its last value of this. By default it is the one that the runs' reports lead with."""
    overrides: tuple[str, ...] = ()
    """For every arm, before its own."""

    def check(self, more: Sequence[str] = ()) -> None:
        if not self.arms or not self.seeds:
            raise ArenaError("A study needs at least one arm and one seed.")
        if len(set(self.seeds)) < len(self.seeds):
            raise ArenaError(f"seeds lists a seed twice: {list(self.seeds)}.")
        if len(self.arms) * len(self.seeds) > MAX_RUNS:
            raise ArenaError(f"{len(self.arms)} arms x {len(self.seeds)} seeds are over the limit of {MAX_RUNS} runs.")
        own = [item for arm in self.arms.values() for item in arm.overrides]
        for key in sorted(overridden_keys([*self.overrides, *own, *more])):
            if key in _OWN_KEYS:
                raise ArenaError(f"A study sets {key} itself: {_OWN_KEYS[key]}.")

    def overrides_of(self, arm: str, seed: int, more: Sequence[str] = ()) -> list[str]:
        """Those with which the same run could be made alone."""
        own = self.arms[arm]
        budget = [f"arena.token_budget={self.tokens}"] if self.tokens else []
        return [f"+recipe={own.recipe}", *budget, *self.overrides, *own.overrides, *more, f"arena.seed={seed}"]


def run_folder_of(study_folder: Path, arm: str, seed: int) -> Path:
    """A name that could not be a folder's, or that differs from another in letter case only, gets a digest."""
    name = re.sub(r"[^\w=,+-]+", "_", arm.lower())[:_LONGEST_FOLDER_NAME]
    if name != arm or not name:
        name += "-" + hashlib.sha256(arm.encode()).hexdigest()[:6]
    return study_folder / "arms" / name / f"seed-{seed}"


def read_study(path: Path) -> Study:
    try:
        written = OmegaConf.to_container(OmegaConf.create(path.read_text(encoding="utf-8-sig")))
    except (OSError, ValueError, YAMLError, OmegaConfBaseException, AssertionError) as error:
        raise ArenaError(f"Cannot read the study {path}: {error}") from None
    # An arm may be named by a number, which YAML does not read as text.
    study = parse(Study, json.loads(json.dumps(written, default=str)), str(path))
    if not study.claim.strip():
        raise ArenaError(f"{path} needs a `claim`: a sentence that says what the study is expected to show.")
    return study


def study_of_sweep(items: Sequence[str], default_seed: int) -> Study:
    """From the arguments of Hydra's --multirun. Every swept key but `arena.seed` makes arms."""
    parser = OverridesParser.create()
    seeds = [default_seed]
    fixed: list[str] = []
    swept: list[list[str]] = []
    for item in items:
        override = parser.parse_override(item)
        if override.is_interval_sweep() or "glob(" in item:
            raise ArenaError(f"{item}: list a sweep's values, or give a range().")
        if override.is_sweep_override():
            values = list(override.sweep_string_iterator())
        else:
            values = [item.partition("=")[2]]
        if override.key_or_group == "arena.seed":
            seeds = parse(list[NonNegative], values, "arena.seed")
        elif override.is_sweep_override():
            swept.append([f"{override.get_key_element()}={value}" for value in values])
        elif item != SWEEP_HELPER and override.key_or_group != "trainer.default_local_dir":
            fixed.append(item)

    arms = {}
    for choice in itertools.product(*swept):
        everything = [*fixed, *choice]
        recipes = [item for item in everything if overridden_keys([item]) == {"recipe"}]
        if len(recipes) != 1:
            raise ArenaError("A sweep needs one +recipe=NAME, or +recipe=NAME,NAME.")
        recipe = recipes[0].partition("=")[2]
        name = ",".join(_short(item) for item in choice) or recipe
        if name in arms:
            raise ArenaError(f"The sweep has {name} twice.")
        arms[name] = ArmSettings(recipe, tuple(item for item in everything if item not in recipes))
    return Study(arms, tuple(seeds))


def _short(item: str) -> str:
    key, _, value = item.lstrip("+").partition("=")
    return value if key == "recipe" else f"{key.rpartition('.')[2]}={value}"
