"""Every key of verl's config is honoured, harmless or refused. A test walks the config, so a new key must be added."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from omegaconf import DictConfig, OmegaConf

from verl_arena.errors import Refusals
from verl_arena.hydra_config.compose import verls_defaults
from verl_arena.hydra_config.plain import flatten
from verl_arena.plugins.launch.keys.harmless import HARMLESS
from verl_arena.plugins.launch.keys.honoured import HONOURED, ONLY_WITH
from verl_arena.plugins.launch.keys.refused import FIXED, OTHER_TRAINER, TIED, VERLS_TRAINERS, Fixed
from verl_arena.settings.distillation import ONLY_TEACHER

Kind = Literal["honoured", "harmless", "refused"]
_SET_BY_US = ("reward.num_workers",)


def classify(key: str) -> tuple[Kind, str] | None:
    """A key's kind, and the entry that says so: the key itself, or else the nearest `SECTION.*` above it."""
    # The user names the teachers, and each has the keys of verl's default one.
    key = re.sub(r"^(distillation\.teacher_models)\.[^.]+", rf"\1.{ONLY_TEACHER}", key)
    parts = key.split(".")
    for entry in (key, *(".".join([*parts[:depth], "*"]) for depth in range(len(parts), 0, -1))):
        if entry in FIXED or entry in TIED:
            return "refused", entry
        if entry in HONOURED:
            return "honoured", entry
        if entry in HARMLESS:
            return "harmless", entry
    return None


def refuse_keys(config: DictConfig) -> None:
    has_critic = config.critic.enable

    def counts(key: str) -> bool:
        return has_critic or not key.startswith("critic.")

    def refuse(key: str, value: object, rule: Fixed) -> None:
        refusals.add(f"{key}={value} is not supported: {rule.why}. {rule.instead}.")

    # Unresolved, since resolving ours imports the trainer. Another key that follows a refused one needs no mention.
    written = flatten(OmegaConf.to_container(config))
    with Refusals() as refusals:
        wrong = {key: OmegaConf.select(config, key) for key in FIXED if counts(key)}
        wrong = {key: value for key, value in wrong.items() if value not in FIXED[key].allowed}
        for key in [key for key in wrong if "${" not in str(written.get(key, "${"))] or wrong:
            refuse(key, wrong[key], FIXED[key])
        for key, other in TIED.items():
            value, wanted = OmegaConf.select(config, key), OmegaConf.select(config, other)
            if counts(key) and value != wanted:
                refuse(key, value, Fixed((), f"it must equal {other}={wanted}, which is the key that takes effect"))
        if (mode := written["trainer.v1.trainer_mode"]) in VERLS_TRAINERS:
            refuse("trainer.v1.trainer_mode", mode, OTHER_TRAINER)


def notes_on_keys(config: DictConfig) -> Iterator[str]:
    """A sentence for each reason why the config sets keys in vain."""
    defaults = flatten(OmegaConf.to_container(verls_defaults()))
    in_vain = defaultdict(list)
    for key, value in flatten(OmegaConf.to_container(config)).items():
        is_ours = key.startswith(("arena.", "hydra.")) or key in _SET_BY_US
        if is_ours or value == {} or (key, value) in defaults.items():
            continue
        found = classify(key)
        if found is None:
            yield f"{key} is not a key that verl-arena knows, so it may have no effect"
        elif found[0] == "harmless":
            in_vain[HARMLESS[found[1]]].append(key)
        elif found[1] in ONLY_WITH and value is not None:
            switch, needed = ONLY_WITH[found[1]]
            given = OmegaConf.select(config, switch)
            if needed is None and not given:
                in_vain[f"that needs {switch}"].append(key)
            elif needed is not None and given != needed:
                in_vain[f"that needs {switch}={str(needed).lower()}"].append(key)
    for reason, keys in in_vain.items():
        yield f"{', '.join(keys)} {'has' if len(keys) == 1 else 'have'} no effect: {reason}"
