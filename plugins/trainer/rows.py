"""Advantages that are known before any pass of the model, and the rows into which turns can then be joined."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np
import torch
from omegaconf import DictConfig
from verl import DataProto
from verl.trainer.ppo.ray_trainer import compute_advantage

from verl_arena.plugins.advantages import GROUP_RELATIVE, sort_groups
from verl_arena.types.turn import Turn


@dataclass(eq=False)
class Row(Turn):
    """One or more turns of a conversation. The prompts between their answers carry no loss."""

    advantages: list[float] = field(default_factory=list)
    """For each of `ids`."""
    copies: int = 1
    """How many equal rows it stands for."""

    @classmethod
    def of(cls, turn: Turn) -> "Row":
        row = cls(turn.role, "", turn.policy, group=turn.group, temperature=turn.temperature, reward=turn.reward)
        row.prompt_ids, row.lag = turn.prompt_ids, turn.lag
        row.extend(turn)
        return row

    def extend(self, turn: Turn) -> None:
        between = turn.prompt_ids[len(self.prompt_ids) + len(self.ids) :]
        start = len(self.ids) + len(between)
        nothing = [0] * len(between)
        self.ids += between + turn.ids
        self.mask += nothing + turn.mask
        self.logprobs += [0.0] * len(between) + turn.logprobs
        self.advantages += [(turn.advantage or 0.0) * own for own in nothing + turn.mask]
        self.allowed |= {start + place: tokens for place, tokens in turn.allowed.items()}


def goes_on(earlier: Turn, turn: Turn) -> bool:
    said = earlier.prompt_ids + earlier.ids
    return turn.temperature == earlier.temperature and turn.prompt_ids[: len(said)] == said


def needs_rows(turns: Sequence[Turn], config: DictConfig) -> bool:
    """Whether to go through `estimate` and `as_rows`, where verl's own step would take each turn by itself."""
    algorithm = config.algorithm
    # OPO weighs an answer by its length.
    by_rewards_alone = algorithm.adv_estimator in set(GROUP_RELATIVE) - {"opo"} and not algorithm.use_kl_in_reward
    return by_rewards_alone and (any(turn.seat for turn in turns) or any(map(goes_on, turns, turns[1:])))


def estimate(turns: Sequence[Turn], algorithm: DictConfig) -> dict[str, float]:
    """Set each turn's advantage, and count those that can have none. A seat counts once, however often it spoke."""
    units: dict[Hashable, list[Turn]] = {}
    for turn in turns:
        units.setdefault((turn.group, turn.seat, turn.reward) if turn.seat else turn, []).append(turn)
    rewards = torch.tensor([[lead.reward] for lead, *_ in units.values()], dtype=torch.float32)
    index = np.array([lead.group for lead, *_ in units.values()], dtype=object)
    data = DataProto.from_dict(
        {"token_level_rewards": rewards, "response_mask": torch.ones_like(rewards)}, {"uid": index}
    )
    scaled = algorithm.norm_adv_by_std_in_grpo
    data = compute_advantage(data, algorithm.adv_estimator, norm_adv_by_std_in_grpo=scaled, config=algorithm)

    advantages = data.batch["advantages"][:, 0]
    groups = sort_groups(rewards[:, 0], index)
    advantages[groups.rows_without_signal] = 0.0
    for unit, advantage in zip(units.values(), advantages.tolist(), strict=True):
        for turn in unit:
            turn.advantage = advantage
    signal = fmean(bool(turn.advantage) for turn in turns)
    return {"flat_groups": len(groups.flat), "lone_turns": len(groups.lone), "signal": signal}


def as_rows(turns: Sequence[Turn], config: DictConfig) -> list[Row]:
    """A turn joins the one before if its prompt goes on from there, and if that leaves the gradient as it is."""
    actor, correction = config.actor_rollout_ref.actor, config.algorithm.rollout_correction or {}
    by_token = actor.loss_agg_mode == "token-mean" and actor.policy_loss.loss_mode == "vanilla"
    may_join = by_token and correction.get("rollout_is") in (None, "token") and not correction.get("rollout_rs")
    rows: list[Row] = []
    for turn in turns:
        if may_join and rows and goes_on(rows[-1], turn):
            rows[-1].extend(turn)
        else:
            rows.append(Row.of(turn))
    return rows


def row_tokens(rows: Sequence[Turn]) -> int:
    return sum(len(row.prompt_ids) + len(row.ids) for row in rows)


def merge_equal(rows: Sequence[Row]) -> list[Row]:
    """The first of each set of equal rows, changed to hold the sum of their advantages."""
    leads: dict[Hashable, Row] = {}
    for row in rows:
        key = (*map(tuple, (row.prompt_ids, row.ids, row.mask, row.allowed.items())), row.temperature)
        lead = leads.setdefault(key, row)
        if lead is not row:
            lead.advantages = [a + b for a, b in zip(lead.advantages, row.advantages, strict=True)]
            lead.copies += row.copies
    return list(leads.values())
