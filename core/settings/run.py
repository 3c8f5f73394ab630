"""The run's config, parsed once into typed settings."""

import functools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from verl_arena.errors import ArenaError, Refusals
from verl_arena.models.settings import ModelSettings
from verl_arena.settings.arena import (
    ArenaSettings,
    Columns,
    PolicySettings,
    RoleSettings,
)
from verl_arena.settings.distillation import Distillation, distillation_of
from verl_arena.settings.game import SNAPSHOTS
from verl_arena.settings.rewards import (
    REWARD_MODEL,
    OverlongPenalty,
    RewardModelSettings,
    overlong_penalty_of,
    reward_model_of,
)
from verl_arena.settings.seats import SeatTable
from verl_arena.types.match import BASE, Match, read_label, snapshot_label
from verl_arena.types.problem import Problem
from verl_arena.types.sampling import Sampling
from verl_arena.utils.validation import NonNegative, parse


@dataclass(frozen=True)
class Settings:
    """The parsed config for rolling out and grading episodes: the `arena` keys and the relevant keys of verl.

    Several methods use labels. A label is a string that names a policy (`a`), a snapshot (`a@40`) or a frozen model
    (`base`). A seating is a role assignment: a mapping from each role to a label.
    """

    SECTIONS: ClassVar = ("arena", "actor_rollout_ref", "data", "reward", "distillation")
    """The sections of verl's config that it is read from."""

    arena: ArenaSettings
    """The parsed `arena` keys."""
    model: ModelSettings
    """The run's main model. Every policy and role uses it unless it names another model."""
    max_prompt_tokens: int
    """The maximum prompt length in tokens, from `data.max_prompt_length`."""
    sampling: Sampling
    """The sampling settings for training. A role can override them."""
    val_sampling: Sampling
    """The sampling settings for validation."""
    custom_reward: dict[str, Any] = field(default_factory=dict)
    """The contents of verl's `reward.custom_reward_function` section."""
    sandbox_fusion: dict[str, Any] = field(default_factory=dict)
    """The contents of verl's `reward.sandbox_fusion` section."""
    samples: int = 1
    """The number of episodes per problem in training, from `rollout.n`."""
    lora_rank: int = 16
    """The LoRA rank of every policy that does not set its own."""
    val_samples: int = 1
    """The number of episodes per problem in validation, from `rollout.val_kwargs.n`."""
    overlong_penalty: OverlongPenalty | None = None
    """The overlong penalty of verl's `dapo` reward manager, or None if it is disabled."""
    reward_model: RewardModelSettings | None = None
    """The settings in verl's `reward.reward_model` section, or None if the reward model is disabled."""
    distillation: Distillation | None = None
    """The settings in verl's `distillation` section, or None if distillation is disabled."""

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "Settings":
        """Parse the `SECTIONS` of a resolved verl config, given as plain dicts."""
        model, rollout = (config["actor_rollout_ref"][key] for key in ("model", "rollout"))
        data, val = config["data"], rollout["val_kwargs"]
        length = data["max_response_length"]
        with Refusals() as refusals:
            with refusals.noted():
                overlong_penalty = overlong_penalty_of(config["reward"], length)
            with refusals.noted():
                reward_model = reward_model_of(config["reward"])
            arena = parse(ArenaSettings, config["arena"], "arena")
            columns = _with_verls_columns(arena.data.columns, data)
            distillation, roles = distillation_of(config["distillation"], arena.roles)
        return cls(
            arena=replace(arena, roles=roles, data=replace(arena.data, columns=columns)),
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
            overlong_penalty=overlong_penalty,
            reward_model=reward_model,
            distillation=distillation,
        )

    @functools.cached_property
    def seats(self) -> dict[str, RoleSettings]:
        """The settings of every role by name, including the judges."""
        return {name: role for name, role in self.arena.roles.items() if role is not None}

    @functools.cached_property
    def roles(self) -> dict[str, RoleSettings]:
        """The settings of the team's roles by name, without the judges."""
        return {name: role for name, role in self.seats.items() if not role.judge}

    @functools.cached_property
    def policies(self) -> dict[str, PolicySettings]:
        """The settings of every policy that is assigned to a role, by name."""
        seated = {policy for role in self.roles.values() for policy in role.rotation} - {BASE}
        return {name: self.arena.policies.get(name, PolicySettings()) for name in sorted(seated)}

    @functools.cached_property
    def seat_table(self) -> SeatTable:
        """The table that resolves a label, such as `a`, `a@40` or `base`, to its model and policy."""
        ranks = {name: self.rank_of(name) for name in self.policies}
        return SeatTable(self.model, self.seats, self.policies, ranks, self.reward_model)

    @property
    def reward_model_is_default(self) -> bool:
        """Whether the reward model grades the rows that `arena.reward.by_source` does not cover.

        It does if it is enabled and no reward setting names it explicitly.
        """
        own = [role.reward.built_in for role in self.roles.values() if role.reward]
        return bool(self.reward_model) and REWARD_MODEL not in (*self._team_rewards, *own)

    @property
    def has_right_answers(self) -> bool:
        """Whether the team's answers are graded as correct or incorrect.

        It is False if the reward model may grade them, because a reward model gives only a score.
        """
        return not (self.reward_model_is_default or REWARD_MODEL in self._team_rewards)

    @property
    def needs_golds(self) -> bool:
        """Whether the problems need a ground truth.

        They do not if the reward model grades every row, or if all rewards come from a distillation teacher.
        """
        return not self.only_distils and (bool(self.arena.reward.by_source) or self.has_right_answers)

    @property
    def only_distils(self) -> bool:
        """Whether training uses only a teacher's per-token rewards, and no task reward."""
        return self.distillation is not None and not self.distillation.uses_task_rewards

    def is_graded(self, problem: Problem) -> bool:
        """Return whether answers to this problem get a score.

        They do unless the problem has no ground truth and all rewards come from a distillation teacher.
        """
        return problem.answer is not None or not self.only_distils

    @property
    def _team_rewards(self) -> list[str | None]:
        return [self.arena.reward.name, *map(_name_of, self.arena.reward.by_source.values())]

    def require_right_answers(self, user: str) -> None:
        """Raise an `ArenaError` if a reward model may grade the team's answer.

        `user` names the feature that needs answers to be correct or incorrect, and appears in the error message.
        """
        if not self.has_right_answers:
            raise ArenaError(
                f"{user} needs answers that are correct or wrong, and a reward model gives only a score. Grade the "
                f"team with a function, and give a role the model with +arena.roles.NAME.reward.name={REWARD_MODEL}."
            )

    def rank_of(self, policy: str) -> int:
        """Return a policy's LoRA rank: its own if it sets one, and otherwise the run's."""
        listed = self.arena.policies.get(policy)
        return self.lora_rank if listed is None or listed.lora_rank is None else listed.lora_rank

    def trains_all_weights(self, policy: str) -> bool:
        """Return whether a policy uses full fine-tuning, which a LoRA rank of 0 selects."""
        return policy in self.policies and self.rank_of(policy) == 0

    @property
    def bases(self) -> dict[str, tuple[str, ModelSettings]]:
        """The run's distinct base models by label, each as the config key that names it and its settings."""
        return {label: (base.key, base.model) for label, base in self.seat_table.bases.items()}

    def base_of(self, speaker: str) -> str:
        """Return the label of the base model behind the label `speaker`. A base model's label maps to itself."""
        return self.seat_table[speaker].base.name

    def model_of(self, speaker: str) -> ModelSettings:
        """Return the settings of the base model behind the label `speaker`."""
        return self.seat_table[speaker].base.model

    def base_in(self, role: str) -> str:
        """Return the label that `base` means for a role.

        That is the frozen adapter or model that the role names, or otherwise the base model of the role's policy.
        """
        return self.seat_table.frozen_in[role].label

    def occupant(self, role: str, policy: str) -> str:
        """Return the label for one entry of a role's `policy` key, resolving `base` as `base_in` does."""
        return self.base_in(role) if policy == BASE else policy

    def opponent_for(self, policy: str, opponent: str) -> str:
        """Return the label that replaces `policy` in a game against `opponent`: `base`, a player or a snapshot."""
        seat, step = self.seat_table[policy], read_label(opponent)[1]
        if step is None:
            return seat.base.name if opponent == BASE else opponent
        return snapshot_label(step, seat.policy) if seat.policy else policy

    @functools.cached_property
    def learning_roles(self) -> list[str]:
        """The names of the roles whose turns are trained on."""
        return [name for name, role in self.roles.items() if role.train and set(role.rotation) != {BASE}]

    @property
    def plays_branches_out(self) -> bool:
        """Whether `arena.branching` is `best` or `first`, which run the workflow again for each branch."""
        return self.arena.branching in ("best", "first")

    @property
    def adapter_labels(self) -> list[str]:
        """The labels of the policies and frozen adapters, each of which may take a LoRA slot in a rollout server."""
        return [*self.policies, *(label for base in self.seat_table.bases.values() for label in base.frozen_adapters)]

    @property
    def snapshots_held(self) -> int:
        """The maximum number of league snapshots that a rollout server keeps loaded at once."""
        league = self.arena.league
        return self.snapshots_a_step * len(self.policies) if league and league.opponents.get(SNAPSHOTS) else 0

    @property
    def snapshots_a_step(self) -> int:
        """The maximum number of snapshots that one step plays against.

        With full fine-tuning it is 1, because each snapshot needs its own rollout server.
        """
        league = self.arena.league
        return league.loaded if league and not any(map(self.trains_all_weights, self.policies)) else 1

    def seating_in(self, match: Match | None, usual: Mapping[str, str]) -> dict[str, str]:
        """Return the role assignment `usual`, with the match's opponent in every trained role but `match.role`."""
        seating = dict(usual)
        for role in self.learning_roles:
            if match and role != match.role:
                seating[role] = self.opponent_for(usual[role], match.opponent)
        return seating

    def matches_against(self, opponents: Iterable[str]) -> list[Match]:
        """Return one match for each combination of an opponent and a trained role.

        The list is empty if only one role is trained.
        """
        roles = self.learning_roles
        return [Match(role, opponent) for opponent in opponents for role in roles] if len(roles) > 1 else []

    def seating(self, step: int) -> dict[str, str]:
        """Return the role assignment of a training step, as a mapping from each role to a label."""
        rotations = self.seat_table.rotations
        return {role: rotations[role][step % len(rotations[role])].label for role in self.roles}

    def seatings(self) -> list[dict[str, str]]:
        """Return every distinct role assignment that occurs in training."""
        period = math.lcm(*(len(role.rotation) for role in self.roles.values()))
        distinct = dict.fromkeys(tuple(self.seating(step).items()) for step in range(period))
        return list(map(dict, distinct))

    def sampling_for(self, role: str, training: bool) -> Sampling:
        """Return a role's sampling settings for training or for validation.

        In validation, a team role keeps its `max_tokens` and `stop`, and takes the other settings from
        `rollout.val_kwargs`.
        """
        seat = self.seats[role]
        usual = self.sampling if training else self.val_sampling
        if seat.judge:
            usual = Sampling(usual.max_tokens, temperature=0.0)
        keys = ["max_tokens", "stop"]
        if training or seat.judge:
            keys += ["temperature", "top_p", "top_k"]
        own = {key: getattr(seat, key) for key in keys if getattr(seat, key) is not None}
        return replace(usual, **own)


def _name_of(entry: str | Mapping[str, Any]) -> str | None:
    if isinstance(entry, str):
        return entry
    return None if entry.get("path") else entry.get("name")


def _with_verls_columns(columns: Columns, data: Mapping[str, Any]) -> Columns:
    """verl's own keys for the columns count, unless they have their defaults."""
    for part, key, default in (("text", "prompt_key", "prompt"), ("source", "reward_fn_key", "data_source")):
        named, ours = data[key], getattr(columns, part)
        if named != default:
            if ours not in (None, named):
                raise ArenaError(f"data.{key}={named} and arena.data.columns.{part}={ours} differ. Keep one.")
            columns = replace(columns, **{part: named})
    return columns
