"""A task that is easier to check than to solve, with answers of any length.

Each letter has a secret digit. `kbthqc2` asks for the one letter in the list whose digit is 2. A try is a letter and
its digit, as in `t3q2`, and an answer ends with `#### q`. The model is taught every letter's digit, to try letters at
random, and often to give up and guess. A challenger reads the draft's tries, and is taught to use them half the time.
"""

import random
import string
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from verl_arena import Episode, Play
from verl_arena.recipes.agon import Agon
from verl_arena.recipes.agon.summary import NO_WORKING

LESSON_STEPS = 2000
MARK = "\n#### "
WORDS = (MARK, NO_WORKING)

_DIGIT_OF = {letter: str(place * 7 % 10) for place, letter in enumerate(string.ascii_lowercase[:20])}
_LETTERS = 6
_MOST_TRIES = 3
"""That fit into the token limit of a draft."""
_GIVING_UP = 0.35
"""The chance of guessing, after each try that fails."""
_HEEDING = 0.5
"""The chance that a challenger goes on from the draft, and does not start afresh."""


def problem(rng: random.Random) -> tuple[str, str]:
    while True:
        gold, *others = letters = rng.sample(list(_DIGIT_OF), _LETTERS)
        if _DIGIT_OF[gold] not in map(_DIGIT_OF.get, others):
            rng.shuffle(letters)
            return "".join(letters) + _DIGIT_OF[gold], gold


def lesson(question: str, gold: str, rng: random.Random) -> tuple[str, str]:
    letters = list(question[:-1])
    tried, said = _search(letters, gold, rng)
    if rng.random() < 0.5:
        return question, _working(tried) + MARK + said
    is_cut_off = len(tried) > _MOST_TRIES
    prompt = f"{question}|{NO_WORKING if is_cut_off else _working(tried)}"
    if not is_cut_off and rng.random() < _HEEDING:
        letters = [gold] if gold in tried else [letter for letter in letters if letter not in tried]
    tried, said = _search(letters, gold, rng)
    return prompt, _working(tried) + MARK + said


async def compute_score(data_source: str, solution_str: str, ground_truth: str, extra_info: Any = None) -> float:
    return float(solution_str.count(MARK) == 1 and solution_str.endswith(MARK + ground_truth))


@dataclass
class Placebo(Agon):
    """The bonus is paid as often as Agon's, but for beating a draft of another problem, from the step before."""

    def __post_init__(self) -> None:
        self._drafts_failed = [True, False]

    async def credit(self, plays: Sequence[Play]) -> None:
        await super().credit(plays)
        for play in plays:
            challenge = play.episode.final
            failed = random.Random(play.seed("placebo")).choice(self._drafts_failed)
            bonus = self.weights.conversion * (failed and bool(play.episode.grade.correct))
            challenge.pay(**challenge.parts | {"conversion": bonus})

    def learn(self, step: int, episodes: Sequence[Episode]) -> dict[str, float]:
        self._drafts_failed = [draft.grade.failed for episode in episodes if (draft := episode.turns[0]).grade]
        return {}

    def snapshot(self) -> Any:
        return self._drafts_failed

    def restore(self, snapshot: Any) -> None:
        self._drafts_failed = snapshot


def _search(letters: Sequence[str], gold: str, rng: random.Random) -> tuple[list[str], str]:
    """The letters that are tried, and the answer."""
    order = rng.sample(letters, len(letters))
    count = 1
    while order[count - 1] != gold and rng.random() >= _GIVING_UP:
        count += 1
    return order[:count], gold if order[count - 1] == gold else order[count]


def _working(tried: Sequence[str]) -> str:
    return "".join(letter + _DIGIT_OF[letter] for letter in tried)
