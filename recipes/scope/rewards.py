"""SCOPE's formulas."""

import math
import re
from collections.abc import Sequence
from statistics import fmean

from verl_arena import CLOSE, Turn, after_reasoning, last_block
from verl_arena.recipes.scope.settings import ChallengerSettings, LengthSettings, SolverSettings

_ITEM = re.compile(r"^\s*(?:[-*•]|\d+[.)])\s+(\S.*)$", re.MULTILINE)


def tent(g: float, target: float = 0.5) -> float:
    """1 at the target, falling in straight lines to 0 for a task that is always or never done."""
    if g == target:
        return 1.0
    if g < target:
        return g / target
    return (1 - g) / (1 - target)


def difficulty(scores: Sequence[float | None]) -> float | None:
    """g: the mean over the attempts that have an answer and a score."""
    known = [score for score in scores if score is not None]
    return fmean(known) if known else None


def length_factor(tokens: int, length: LengthSettings | None) -> float:
    if length is None:
        return 1.0
    if tokens > length.limit:
        return 0.0
    progress = min(1.0, max(0, tokens - length.full) / (length.floor_at - length.full))
    return length.floor + (1 - length.floor) * (1 + math.cos(math.pi * progress)) / 2


def format_score(turn: Turn, tag: str, due: int | None = None) -> float:
    """The mean of: the share of exchanges with reasoning, the share of valid searches, and a readable final block.

    The searches are a share of those that are `due`, or else of those that were tried.
    """
    reasoned = fmean(CLOSE in exchange for exchange in turn.exchanges or [turn.text])
    valid = sum(call.valid for call in turn.calls) / (due or len(turn.calls) or 1)
    return fmean([reasoned, valid, last_block(turn.text, tag) is not None])


def challenger_reward(settings: ChallengerSettings, format: float, gated: bool, g: float | None) -> dict[str, float]:
    return {
        "format": settings.format_weight * format,
        "difficulty": tent(g, settings.target) if gated and g is not None else 0.0,
    }


def solver_reward(
    settings: SolverSettings, rubric: float, tokens: int, format: float, searches: int
) -> dict[str, float]:
    return {
        "rubric": length_factor(tokens, settings.length) * rubric,
        "format": settings.format_weight * format,
        "search": settings.search_weight * min(searches, settings.searches_paid) / settings.searches_paid,
    }


def read_rubric(text: str, fewest: int, most: int) -> list[str] | None:
    """The distinct items of a list."""
    criteria = list(dict.fromkeys(item.strip() for item in _ITEM.findall(after_reasoning(text) or "")))
    return criteria[:most] if len(criteria) >= fewest else None
