"""Noticing that a policy has stopped exploring, or has little to learn from."""

from collections import Counter
from collections.abc import Iterator

from verl_arena.results.console import Row, named

LOW_ENTROPY = 0.02
"""In nats a token."""
LOW_SIGNAL = 0.3
"""The share of a policy's turns that have an advantage."""
FLAT_STEPS = 3

_SHARPENED = (
    "Lower actor_rollout_ref.actor.optim.lr, raise data.train_batch_size or the temperature, "
    "or set actor_rollout_ref.actor.use_kl_loss=true"
)
_IN_GAME = "Where a seat picks among choices, raise arena.game.pull"


class CollapseWatch:
    """A check that is fed a run's rows of `metrics.jsonl` in order."""

    def __init__(self) -> None:
        self._flat_steps = Counter[str]()

    def warnings(self, row: Row) -> Iterator[tuple[str, str]]:
        """Yield (topic, text), as `console.warnings` does."""
        for policy, entropy in named(row, "policy/", "/entropy").items():
            if entropy is not None and entropy < LOW_ENTROPY and not _has_mastered(row):
                found = f"its entropy is {entropy:.3f}, so its answers hardly vary"
                yield f"entropy/{policy}", f"policy {policy} may have collapsed: {found}. {_loosening(row)}"
        for policy, signal in named(row, "policy/", "/signal").items():
            self._flat_steps[policy] = self._flat_steps[policy] + 1 if signal < LOW_SIGNAL else 0
            if self._flat_steps[policy] >= FLAT_STEPS:
                found = (
                    f"for {FLAT_STEPS} steps, over {1 - LOW_SIGNAL:.0%} of its turns were in groups of equal rewards"
                )
                yield f"flat/{policy}", f"policy {policy} has little to learn from: {found}. {_remedy(row)}"


def _has_mastered(row: Row) -> bool:
    return (row.get("train/score") or 0) > 0.9


def _remedy(row: Row) -> str:
    if _has_mastered(row):
        return "Nearly all of the team's answers are correct: use harder problems"
    score = row.get("train/score")
    if score is not None and score < 0.1:
        return (
            "Almost none of the team's answers are correct: check that the reward finds the answer, use easier "
            "problems, or raise actor_rollout_ref.rollout.n"
        )
    return f"It may have collapsed. {_loosening(row)}"


def _loosening(row: Row) -> str:
    return f"{_SHARPENED}. {_IN_GAME}" if "train/payoff" in row else _SHARPENED
