"""Trying the reward function on a sample of the data before training: a gold should score, and no answer should not."""

import asyncio
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from verl_arena.errors import ArenaError
from verl_arena.results.console import printable
from verl_arena.rollout.grading import Grader
from verl_arena.rollout.reward_function import RewardFunction
from verl_arena.types.problem import Problem
from verl_arena.types.turn import Grade
from verl_arena.utils.retry import AT_THE_START, waiting

_SHOWN = 3
_FORMS = (
    "\\boxed{%s}",
    "#### %s",
    "<answer>%s</answer>",
    "%s",
    "Answer: %s",
    "<think>.</think>\n<answer>\\boxed{%s}</answer>",
)
"""For a user's function, whose own form is not known."""


@dataclass(frozen=True)
class _Trial:
    problem: Problem
    gold_scores: bool | None
    """None if no answer can be made of it."""
    empty_scores: bool


async def check_rewards(grader: Grader, problems: Sequence[Problem], rows: int) -> list[str]:
    """Lines for the start of a run. A built-in reward that cannot read a gold raises, as it would in training."""
    by_source: dict[str, list[Problem]] = {}
    functions = {}
    for problem in problems:
        # A reward model has no weights yet.
        if isinstance(function := grader.function_for(problem.source), RewardFunction):
            functions[problem.source] = function
            by_source.setdefault(problem.source, []).append(problem)
    if not rows or not by_source:
        return []
    # Each source has its share, since each may have its own function.
    share = max(1, rows // len(by_source))
    sample = [p for own in by_source.values() for p in random.Random(0).sample(own, min(share, len(own)))]
    with waiting(AT_THE_START):
        trials = await asyncio.gather(*(_try(functions[problem.source], problem) for problem in sample))

    tried = [trial for trial in trials if trial.gold_scores is not None]
    failed = [trial for trial in tried if not trial.gold_scores]
    lenient = [trial for trial in trials if trial.empty_scores]
    summary = f"{len(tried) - len(failed)} of {len(tried)} ground truths are rewarded, and " if tried else ""
    lines = [f"reward      tried on {len(trials)} rows: {summary}{len(lenient) or 'no'} empty answers are rewarded"]
    return (
        lines
        + _warnings(failed, "is not rewarded when given as the answer")
        + _warnings(lenient, "lets an empty answer earn a reward")
    )


async def _try(function: RewardFunction, problem: Problem) -> _Trial:
    try:
        empty = await function.grade(problem, getattr(function.module, "EMPTY_ANSWER", ""))
        gold_scores = None
        for answer in _right_answers(function, problem):
            gold_scores = _is_right(await function.grade(problem, answer), empty)
            if gold_scores:
                break
    except ArenaError as error:
        if function.module:
            raise ArenaError(f"{_where(problem)}: {error}") from None
        # A user's function may fail on an answer that no model gives, and training would then go well.
        return _Trial(problem, gold_scores=False, empty_scores=False)
    low = function.range[0] if function.range else 0
    earns = bool(empty.score) and low + (empty.score or 0) * function.span > 0
    return _Trial(problem, gold_scores, empty.correct or earns)


def _right_answers(function: RewardFunction, problem: Problem) -> list[str]:
    if function.module:
        make = getattr(function.module, "right_answer", None)
        answer = make(problem.answer, problem.extra) if make else None
        return [] if answer is None else [answer]
    gold: Any = problem.answer[0] if isinstance(problem.answer, list) and problem.answer else problem.answer
    return [form % (gold,) for form in _FORMS] if isinstance(gold, str | int | float) else []


def _is_right(grade: Grade, empty: Grade) -> bool:
    """A function that also pays for form may not give its highest score."""
    return grade.correct or (grade.score or 0) > (empty.score or 0)


def _warnings(trials: Sequence[_Trial], fault: str) -> list[str]:
    lines = [
        f"warning: {_where(t.problem)}: the ground truth {printable(repr(t.problem.answer)):.60} {fault}"
        for t in trials
    ]
    if len(lines) > _SHOWN:
        lines[_SHOWN:] = [
            f"warning: {len(lines) - _SHOWN} more rows have this problem. Check the answer column and arena.reward"
        ]
    return lines


def _where(problem: Problem) -> str:
    return problem.place or f"the problem {printable(problem.text)[:40]!r}"
