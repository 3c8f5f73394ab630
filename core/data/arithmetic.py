"""Generated one-step word problems, easy enough for a 135M model to get some right."""

import itertools
import random

from verl_arena.types.problem import Problem

_NAMES = ("Ana", "Ben", "Kim", "Leo", "Mia", "Sam")
_THINGS = ("apples", "books", "cards", "coins", "eggs", "pens")
_STORIES = {
    "{name} has {a} {things} and gets {b} more. How many {things} does {name} have now?": int.__add__,
    "{name} has {a} red {things} and {b} blue {things}. How many {things} in all?": int.__add__,
    "{name} has {a} {things} and gives away {b}. How many {things} are left?": int.__sub__,
    "{name} has {a} bags with {b} {things} in each. How many {things} in all?": int.__mul__,
}
_COMPARISONS = (
    "{name} has {more} {things} and {other} has {fewer}. How many more has {name}?",
    "{name} has {more} {things} and {other} has {fewer}. How many fewer has {other}?",
    "{name} has {fewer} {things} and {other} has {more}. How many more has {other}?",
    "{name} has {more} red and {fewer} blue {things}. How many more are red?",
    "{name} needs {more} {things} and has {fewer}. How many are missing?",
    "{name} has {more} {things}, and {fewer} are old. How many are new?",
)
_HELD_OUT = 100


def word_problems(split: str) -> list[Problem]:
    """The same problems on every call. No story has the same numbers in both `train` and `test`."""
    rng = random.Random(0)
    problems: list[Problem] = []
    for (story, operation), a, b in itertools.product(_STORIES.items(), range(2, 21), range(2, 10)):
        if operation(a, b) > 0 and (a < 10 or operation is not int.__mul__):
            text = story.format(name=rng.choice(_NAMES), things=rng.choice(_THINGS), a=a, b=b)
            problems.append(Problem(text, str(operation(a, b)), id=f"arithmetic-{len(problems)}", source="arithmetic"))
    return _split(problems, split, rng)


def difference_problems(split: str) -> list[Problem]:
    """Each asks for a difference, though nothing is taken away. A small model tends to add."""
    rng = random.Random(0)
    problems: list[Problem] = []
    for story, (fewer, more) in itertools.product(_COMPARISONS, itertools.combinations(range(1, 10), 2)):
        name, other = rng.sample(_NAMES, 2)
        text = story.format(name=name, other=other, things=rng.choice(_THINGS), more=more, fewer=fewer)
        problems.append(Problem(text, str(more - fewer), id=f"differences-{len(problems)}", source="differences"))
    return _split(problems, split, rng)


def _split(problems: list[Problem], split: str, rng: random.Random) -> list[Problem]:
    rng.shuffle(problems)
    return {"test": problems[:_HELD_OUT], "train": problems[_HELD_OUT:]}[split]
