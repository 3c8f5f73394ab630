"""The run's config, parsed once into typed settings."""

import functools
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from verl_arena.errors import ArenaError
from verl_arena.models.settings import ModelSettings
from verl_arena.settings.arena import (
    ArenaSettings,
    PolicySettings,
    RoleSettings,
)
from verl_arena.settings.game import SNAPSHOTS
from verl_arena.types.match import BASE, SNAPSHOT_MARK, Match, is_base
from verl_arena.types.sampling import Sampling
from verl_arena.utils.validation import NonNegative, parse


@dataclass(frozen=True)
class Settings:
    """All that is needed to play and grade episodes: the `arena` namespace, and the keys of verl's that bear on it."""

    SECTIONS: ClassVar = ("arena", "actor_rollout_ref", "data", "reward")
    """Those of verl's config that it is read from."""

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
    """Of a policy that names none."""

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
            lora_rank=parse(NonNegative, model["lora_rank"], "actor_rollout_ref.model.lora_rank"),
        )
        check_roles(settings)
        _check_models(settings)
        return settings

    @property
    def seats(self) -> dict[str, RoleSettings]:
        """The team's roles and the judges."""
        return {name: role for name, role in self.arena.roles.items() if role is not None}

    @property
    def roles(self) -> dict[str, RoleSettings]:
        """The team."""
        return {name: role for name, role in self.seats.items() if not role.judge}

    @property
    def policies(self) -> dict[str, PolicySettings]:
        """Those that have a seat."""
        seated = {policy for role in self.roles.values() for policy in role.rotation} - {BASE}
        return {name: self.arena.policies.get(name, PolicySettings()) for name in sorted(seated)}

    def rank_of(self, policy: str) -> int:
        """Its own LoRA rank, or else the run's."""
        own = self.arena.policies.get(policy)
        return self.lora_rank if own is None or own.lora_rank is None else own.lora_rank

    def trains_all_weights(self, policy: str) -> bool:
        """Its rank is 0."""
        return not is_base(policy) and self.rank_of(policy) == 0

    @functools.cached_property
    def bases(self) -> dict[str, tuple[str, ModelSettings]]:
        """Each distinct model, with the config key that names it, by its name as a frozen speaker."""
        found = {BASE: ("actor_rollout_ref.model.path", self.model)}
        named = [("policies", name, own.model) for name, own in self.policies.items()]
        named += [("roles", name, own.model) for name, own in self.seats.items()]
        for section, name, path in named:
            if path and all(model.path != path for _, model in found.values()):
                model = replace(self.model, path=path, tokenizer_path=None, chat_template=None)
                base = f"{BASE}:{name}" if f"{BASE}:{name}" not in found else f"{BASE}:role-{name}"
                found[base] = (f"arena.{section}.{name}.model", model)
        return found

    def base_of(self, speaker: str) -> str:
        """The untrained model of a policy or of a snapshot. A base is its own."""
        if is_base(speaker):
            return speaker
        own = self.arena.policies.get(speaker.partition(SNAPSHOT_MARK)[0])
        return self._base_at(own.model if own else None)

    def model_of(self, speaker: str) -> ModelSettings:
        return self.bases[self.base_of(speaker)][1]

    def base_in(self, role: str) -> str:
        """What `base` stands for in a role: the model that it names, or else that of its first policy."""
        seat = self.seats[role]
        if seat.model:
            return self._base_at(seat.model)
        return self.base_of(next((policy for policy in seat.rotation if policy != BASE), BASE))

    def occupant(self, role: str, policy: str) -> str:
        """One of a role's `policy` entries, as a seating names it."""
        return self.base_in(role) if policy == BASE else policy

    def opponent_for(self, policy: str, opponent: str) -> str:
        """Who fills a policy's seat for an opponent."""
        if opponent == BASE:
            return self.base_of(policy)
        if not opponent.startswith(SNAPSHOT_MARK):
            return opponent
        return policy if is_base(policy) else policy + opponent

    def _base_at(self, path: str | None) -> str:
        return next(name for name, (_, model) in self.bases.items() if model.path == (path or self.model.path))

    @property
    def learning_roles(self) -> list[str]:
        return [name for name, role in self.roles.items() if role.train and set(role.rotation) != {BASE}]

    @property
    def snapshots_held(self) -> int:
        """The most adapters of a league's that a sampler holds at once."""
        league = self.arena.league
        return self.snapshots_a_step * len(self.policies) if league and league.opponents.get(SNAPSHOTS) else 0

    @property
    def snapshots_a_step(self) -> int:
        """A snapshot of all weights needs a sampler to itself, so there is one."""
        league = self.arena.league
        return league.loaded if league and not any(map(self.trains_all_weights, self.policies)) else 1

    def seating_in(self, match: Match | None, usual: Mapping[str, str]) -> dict[str, str]:
        """The usual seating, with the opponent in the seats that the match lends to it."""
        seating = dict(usual)
        for role in self.learning_roles:
            if match and role != match.role:
                seating[role] = self.opponent_for(usual[role], match.opponent)
        return seating

    def matches_against(self, opponents: Iterable[str]) -> list[Match]:
        """In every seat. There are none for a role alone."""
        roles = self.learning_roles
        return [Match(role, opponent) for opponent in opponents for role in roles] if len(roles) > 1 else []

    def seating(self, step: int) -> dict[str, str]:
        """The policy in each role at a training step."""
        entries = {name: role.rotation[step % len(role.rotation)] for name, role in self.roles.items()}
        return {name: self.occupant(name, policy) for name, policy in entries.items()}

    def seatings(self) -> list[dict[str, str]]:
        """Every distinct seating that training goes through."""
        period = math.lcm(*(len(role.rotation) for role in self.roles.values()))
        return [dict(pairs) for pairs in dict.fromkeys(tuple(self.seating(t).items()) for t in range(period))]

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
