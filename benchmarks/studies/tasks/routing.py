"""Three specialists, each of whom can do one kind of problem, and says whether it is sure.

`y4719` asks for the second digit: x is the first, and z the third. An answer is `!7` (sure) or `?7` (unsure).
"""

import random
import string
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from verl_arena import Play, Problem, Turn
from verl_arena.recipes.cofi import Routing

LESSON_STEPS = 1000
KINDS = "xyz"
TAGS = "ABC"
"""Each begins the prompt of the specialist for that kind."""
SURE, UNSURE = "!", "?"

_SKILL = 0.9
"""How often a specialist is taught the answer to a problem of its kind. Otherwise, it is taught to guess."""
_CANDOUR = 0.65
"""How often an agent is taught to be sure on its own kind, and unsure on another."""


def problem(rng: random.Random) -> tuple[str, str]:
    kind = rng.choice(KINDS)
    digits = "".join(rng.choices(string.digits, k=4))
    return kind + digits, digits[KINDS.index(kind)]


def lesson(question: str, gold: str, rng: random.Random) -> tuple[str, str]:
    tag = rng.choice(TAGS)
    is_own = _is_own(tag, question)
    digit = gold if is_own and rng.random() < _SKILL else rng.choice(string.digits)
    is_candid = rng.random() < _CANDOUR
    word = SURE if is_own == is_candid else UNSURE
    return tag + question, word + digit


async def compute_score(data_source: str, solution_str: str, ground_truth: str, extra_info: Any = None) -> float:
    return float(solution_str in (SURE + ground_truth, UNSURE + ground_truth))


@dataclass
class ByWord(Routing):
    """The router reads a candidate's word alone, so it cannot tell the problem's kind."""

    blind: bool = False
    """It does not even read the word."""

    def router_input(self, problem: Problem, candidates: Sequence[Turn]) -> tuple[str, list[str]]:
        return "", ["" if self.blind else turn.text[:1] for turn in candidates]

    async def measure(self, play: Play) -> None:
        await super().measure(play)
        others = [
            turn for tag, turn in zip(TAGS, play.episode.turns, strict=True) if not _is_own(tag, play.problem.text)
        ]
        play.episode.stats["routing/bluffing"] = sum(turn.text.startswith(SURE) for turn in others) / len(others)


def _is_own(tag: str, question: str) -> bool:
    return TAGS.index(tag) == KINDS.index(question[0])
