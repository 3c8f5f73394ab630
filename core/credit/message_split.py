"""A role's credit is split among its messages by a judge's labels. As a rule, it splits the team's score."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge

from verl_arena.credit.judges import LABEL, Judge
from verl_arena.credit.roles import pay_roles
from verl_arena.rollout.play import Play
from verl_arena.utils.validation import Strict


def message_rewards(
    credit: float, labels: Sequence[int], k: float = 0.5, weights: Sequence[float] | None = None
) -> list[float]:
    """`r_t = w_t (credit + k |credit| (q_t - Q))`, with the weights scaled to sum to 1. They sum to the credit."""
    weights = [1.0] * len(labels) if weights is None else weights
    shares = [weight / sum(weights) for weight in weights]
    mean = sum(share * label for share, label in zip(shares, labels, strict=True))
    return [share * (credit + k * abs(credit) * (label - mean)) for share, label in zip(shares, labels, strict=True)]


async def credit(play: Play) -> None:
    pay_roles(play.episode, play.episode.rewards)


@dataclass(frozen=True)
class Split(Strict):
    """`arena.credit.split`, which follows any rule."""

    judge: Judge = Judge()
    """The judge that labels each turn as good, neutral or bad."""
    k: Annotated[float, Ge(0)] = 0.5
    """How strongly the labels shift reward between a role's turns.

    Above 0.5, a turn's reward can have the opposite sign to the role's credit.
    """
    weights: Literal["equal", "tokens"] = "equal"
    """How a role's credit is divided before the labels apply: equally, or in proportion to each turn's tokens."""

    async def apply(self, play: Play) -> None:
        await asyncio.gather(*(self._split(play, role) for role in play.settings.roles))

    async def _split(self, play: Play, role: str) -> None:
        turns = play.episode.turns
        own = [turn for turn in turns if turn.role == role and turn.reward is not None]
        total = sum(turn.reward or 0.0 for turn in own)
        # The labels would change nothing, so the judge is spared.
        if len(own) < 2 or not total:
            return
        asked = await asyncio.gather(*(self.judge.answer(LABEL, play, turns[: turns.index(t) + 1]) for t in own))
        labels = [label or 0 for label in asked]
        weights = [max(1, turn.tokens) for turn in own] if self.weights == "tokens" else None
        for turn, label, reward in zip(own, labels, message_rewards(total, labels, self.k, weights), strict=True):
            turn.pay(**turn.parts | {"split": reward - (turn.reward or 0.0)})
            turn.notes["label"] = label
