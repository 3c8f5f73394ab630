"""The model of `sums`, taught to judge a chain too. It knows no more than it does as a step: it objects to any answer
but its own likeliest, so it shares its own worst misconceptions.

Only the teaching reads this file.
"""

import random
import string

from benchmarks.studies.tasks import sums
from benchmarks.studies.tasks.sums import problem

__all__ = ["LESSON_STEPS", "WORDS", "lesson", "problem"]

LESSON_STEPS = 3000
WORDS = ("[1] s1: ", *(f"\n\n[{step}] s{step}: " for step in range(2, 6)))


def lesson(question: str, gold: str, rng: random.Random) -> tuple[str, str]:
    return sums.lesson(question, gold, rng) if rng.random() < 0.4 else _verdict(problem(rng)[0], rng)


def _verdict(question: str, rng: random.Random) -> tuple[str, str]:
    """The prompt is a problem and the transcript of its first steps. In half of them, some step is a surprise."""
    total, *digits = question.split()
    steps = rng.randint(1, len(digits))
    surprise = rng.randrange(steps) if rng.random() < 0.5 else None
    prompt = question
    for step in range(steps):
        likeliest, other = sums.answers_to(f"{total}+{digits[step]}")
        stray = rng.choice(string.digits.replace(likeliest, ""))
        total = rng.choice([other, stray]) if step == surprise else likeliest
        prompt += WORDS[step] + total
    return prompt, "N" if surprise is None else "Y"
