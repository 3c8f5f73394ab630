"""Judges that hold each stated answer against the gold. A message that states none, such as a plan, passes."""

from collections.abc import Sequence

from verl_arena import ArenaError, Problem, Turn
from verl_arena.reward_fns.answers import stated_answer
from verl_arena.reward_fns.math import compute_score


def has_wrong_answer(problem: Problem, turns: Sequence[Turn]) -> bool:
    return any(_is_right(problem, turn) is False for turn in turns)


def is_repair(problem: Problem, turns: Sequence[Turn]) -> bool:
    """Tell whether the last message is right where the answer before it was wrong."""
    *before, last = (_is_right(problem, turn) for turn in turns)
    stated = [is_right for is_right in before if is_right is not None]
    return bool(last) and stated[-1:] == [False]


def _is_right(problem: Problem, turn: Turn) -> bool | None:
    if stated_answer(turn.text) is None:
        return None
    try:
        return bool(compute_score(problem.source, turn.text, problem.answer, dict(problem.extra))["score"])
    except ArenaError:
        raise ArenaError(
            f"The recipe's judges compare short answers with the ground truth, and problem {problem.id} has no short "
            "ground truth. Name your own in arena.credit.blame.judge and arena.credit.blame.repair_judge."
        ) from None
