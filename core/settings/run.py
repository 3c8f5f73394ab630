"""The run's config, parsed once into typed settings."""

import functools
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from verl_arena.errors import ArenaError, explained
from verl_arena.models.settings import ModelSettings
from verl_arena.settings.arena import (
    ArenaSettings,
    PolicySettings,
    RoleSettings,
)
from verl_arena.settings.game import SNAPSHOTS
from verl_arena.settings.seats import SeatTable
from verl_arena.types.match import BASE, Match, read_label, snapshot_label
from verl_arena.types.sampling import Sampling
from verl_arena.utils.validation import NonNegative, parse


@dataclass(frozen=True)
class Settings:
    """All that is needed to play and grade episodes: the `arena` namespace, and the keys of verl's that bear on it."""

    SECTIONS: ClassVar = ("arena", "actor_rollout_ref", "data", "reward")
    """The sections of verl's config that it is read from."""

    arena: ArenaSettings
    """The `arena` keys."""
    model: ModelSettings
    """The run's own model, which a policy or a role has unless it names another."""
    max_prompt_tokens: int
    """`data.max_prompt_length`."""
    sampling: Sampling
    """How answers are sampled in training, unless a role says otherwise."""
    val_sampling: Sampling
    """The same for validation."""
    custom_reward: dict[str, Any] = field(default_factory=dict)
    """verl's `reward.custom_reward_function`."""
    sandbox_fusion: dict[str, Any] = field(default_factory=dict)
    """verl's `reward.sandbox_fusion`."""
    samples: int = 1
    """Episodes a problem in training."""
    lora_rank: int = 16
    """The rank of a policy that names none."""
    val_samples: int = 1
    """Episodes a problem in validation."""

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "Settings":
        """Parse and check the `SECTIONS` of a resolved verl config, given as plain dicts."""
        model, rollout = (config["actor_rollout_ref"][key] for key in ("model", "rollout"))
        data, val = config["data"], rollout["val_kwargs"]
        length = data["max_response_length"]
        settings = cls(
            arena=parse(ArenaSettings, config["arena"], "arena"),
            model=ModelSettings(
                model["path"],
                model["tokenizer_path"],
                model["trust_remote_code"],
                model["custom_chat_template"],
                data["apply_chat_template_kwargs"],
            ),
            max_prompt_tokens=data["max_prompt_length"],
            sampling=Sampling(length, rollout["temperature"], rollout["top_p"], rollout["top_k"]),
            val_sampling=Sampling(length, val["temperature"] if val["do_sample"] else 0.0, val["top_p"], val["top_k"]),
            custom_reward=config["reward"]["custom_reward_function"],
            sandbox_fusion=config["reward"]["sandbox_fusion"],
            samples=rollout["n"],
            val_samples=val["n"],
            lora_rank=parse(NonNegative, model["lora_rank"], "actor_rollout_ref.model.lora_rank"),
        )
        check_roles(settings)
        _check_models(settings)
        return settings

    @functools.cached_property
    def seats(self) -> dict[str, RoleSettings]:
        """The team's roles and the judges."""
        return {name: role for name, role in self.arena.roles.items() if role is not None}

    @functools.cached_property
    def roles(self) -> dict[str, RoleSettings]:
        """The team's roles."""
        return {name: role for name, role in self.seats.items() if not role.judge}

    @functools.cached_property
    def policies(self) -> dict[str, PolicySettings]:
        """The policies that have a seat."""
        seated = {policy for role in self.roles.values() for policy in role.rotation} - {BASE}
        return {name: self.arena.policies.get(name, PolicySettings()) for name in sorted(seated)}

    @functools.cached_property
    def seat_table(self) -> SeatTable:
        """What each label stands for. A label names a policy (`a`), a snapshot (`a@40`) or a frozen model (`base`)."""
        ranks = {name: self.rank_of(name) for name in self.policies}
        return SeatTable(self.model, self.seats, self.policies, ranks)

    def rank_of(self, policy: str) -> int:
        """Return the policy's own LoRA rank, or else the run's."""
        listed = self.arena.policies.get(policy)
        return self.lora_rank if listed is None or listed.lora_rank is None else listed.lora_rank

    def trains_all_weights(self, policy: str) -> bool:
        """Tell whether the policy is fully fine-tuned, which a rank of 0 asks for."""
        return policy in self.policies and self.rank_of(policy) == 0

    @property
    def bases(self) -> dict[str, tuple[str, ModelSettings]]:
        """The config key and the settings of each distinct untrained model, by its label."""
        return {label: (base.key, base.model) for label, base in self.seat_table.bases.items()}

    def base_of(self, speaker: str) -> str:
        """Return the label of the untrained model behind a label. A base is its own."""
        return self.seat_table[speaker].base.name

    def model_of(self, speaker: str) -> ModelSettings:
        """Return the settings of the untrained model behind a label."""
        return self.seat_table[speaker].base.model

    def base_in(self, role: str) -> str:
        """Return what `base` stands for in a role: the model that it names, or else that of its first policy."""
        return self.seat_table.frozen_in[role].label

    def occupant(self, role: str, policy: str) -> str:
        """Return the label that a seating has for one of a role's `policy` entries."""
        return self.base_in(role) if policy == BASE else policy

    def opponent_for(self, policy: str, opponent: str) -> str:
        """Return the label of whoever takes a policy's seat for an opponent: `base`, a player or a snapshot."""
        seat, step = self.seat_table[policy], read_label(opponent)[1]
        if step is None:
            return seat.base.name if opponent == BASE else opponent
        return snapshot_label(step, seat.policy) if seat.policy else policy

    @functools.cached_property
    def learning_roles(self) -> list[str]:
        """The roles whose turns are trained on."""
        return [name for name, role in self.roles.items() if role.train and set(role.rotation) != {BASE}]

    @property
    def snapshots_held(self) -> int:
        """The most snapshots of a league that a sampler holds at once."""
        league = self.arena.league
        return self.snapshots_a_step * len(self.policies) if league and league.opponents.get(SNAPSHOTS) else 0

    @property
    def snapshots_a_step(self) -> int:
        """The most snapshots that a step plays against. Under full fine-tuning it is 1, since each needs a sampler."""
        league = self.arena.league
        return league.loaded if league and not any(map(self.trains_all_weights, self.policies)) else 1

    def seating_in(self, match: Match | None, usual: Mapping[str, str]) -> dict[str, str]:
        """Return the usual seating, with the opponent in the seats that the match lends to it."""
        seating = dict(usual)
        for role in self.learning_roles:
            if match and role != match.role:
                seating[role] = self.opponent_for(usual[role], match.opponent)
        return seating

    def matches_against(self, opponents: Iterable[str]) -> list[Match]:
        """Return a match against each opponent from each trained role. A single such role has no matches."""
        roles = self.learning_roles
        return [Match(role, opponent) for opponent in opponents for role in roles] if len(roles) > 1 else []

    def seating(self, step: int) -> dict[str, str]:
        """Return the label of each role's occupant at a training step."""
        rotations = self.seat_table.rotations
        return {role: rotations[role][step % len(rotations[role])].label for role in self.roles}

    def seatings(self) -> list[dict[str, str]]:
        """Return every distinct seating that training goes through."""
        period = math.lcm(*(len(role.rotation) for role in self.roles.values()))
        distinct = dict.fromkeys(tuple(self.seating(step).items()) for step in range(period))
        return list(map(dict, distinct))

    def sampling_for(self, role: str, training: bool) -> Sampling:
        """Validation keeps a role's length and stop strings, and takes the rest from verl's `val_kwargs`."""
        seat = self.seats[role]
        usual = self.sampling if training else self.val_sampling
        if seat.judge:
            usual = Sampling(usual.max_tokens, temperature=0.0)
        keys = ["max_tokens", "stop"]
        if training or seat.judge:
            keys += ["temperature", "top_p", "top_k"]
        own = {key: getattr(seat, key) for key in keys if getattr(seat, key) is not None}
        return replace(usual, **own)


def check_roles(settings: Settings) -> None:
    if not settings.roles:
        raise ArenaError("arena.roles is empty. Seat a policy, as in arena.roles: {solver: {policy: a}}.")
    if BASE in settings.arena.policies:
        raise ArenaError(f"arena.policies.{BASE}: that name is taken by the frozen model.")
    for name, role in settings.seats.items():
        key = f"arena.roles.{name}"
        if not name.isidentifier() or name.startswith("_") or name == "choose":
            raise ArenaError(f"{key}: a workflow reaches a role as team.NAME, so it must be a free Python name.")
        _check_policy(key, role, settings.arena.policies)
        sampling = settings.sampling_for(name, training=True)
        if sampling.temperature < 0 or (name in settings.learning_roles and sampling.temperature == 0):
            raise ArenaError(f"{key} is trained, so its temperature must be above 0, not {sampling.temperature}.")
        if not 0 < sampling.top_p <= 1:
            raise ArenaError(f"{key}: top_p must be in (0, 1], not {sampling.top_p}.")
        if sampling.max_tokens < 1 or (sampling.max_tokens > settings.sampling.max_tokens and not role.endpoint):
            raise ArenaError(f"{key}.max_tokens must be from 1 to data.max_response_length.")
        if "" in sampling.stop:
            raise ArenaError(f"{key}.stop holds an empty string.")
        if role.match is not None:
            if role.judge:
                raise ArenaError(f"{key}.match: a judge is no part of the team, so a program cannot ask it.")
            with explained(f"{key}.match is no regular expression", re.error):
                re.compile(role.match)


def _check_policy(key: str, role: RoleSettings, listed: Mapping[str, PolicySettings]) -> None:
    if role.judge or role.endpoint:
        if role.rotation != [BASE]:
            raise ArenaError(f"{key}.policy must be null or {BASE}: a judge or an endpoint never uses an adapter.")
    elif role.model:
        if role.rotation != [BASE]:
            raise ArenaError(f"{key}.model is frozen, so it has no policy. To train it, use arena.policies.NAME.model.")
    elif not role.policy:
        raise ArenaError(f"{key}.policy is missing. Name a policy, or {BASE} for the frozen model.")
    for policy in role.rotation:
        if not re.fullmatch(r"\w[\w-]*", policy):
            raise ArenaError(f"{key}.policy: {policy!r} names a folder, so use letters, digits, - and _ only.")
        if listed and policy not in (BASE, *listed):
            raise ArenaError(f"{key}.policy: unknown policy {policy!r}. arena.policies has: {', '.join(listed)}.")


def _check_models(settings: Settings) -> None:
    for name, role in settings.seats.items():
        if role.model and role.endpoint:
            raise ArenaError(f"arena.roles.{name} has both a model and an endpoint. Keep one.")
        if role.gpus and not role.model:
            raise ArenaError(f"arena.roles.{name}.gpus is for the role's own frozen model, and it names none.")
    for name, policy in settings.policies.items():
        if settings.trains_all_weights(name) and (policy.adapter or policy.init_std):
            raise ArenaError(
                f"arena.policies.{name} trains all weights, so it has no adapter and no init_std. "
                "To start from other weights, name them as its model."
            )
