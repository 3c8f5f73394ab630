"""Linked facts that the model has never seen, in questions of twelve kinds that are each learned by themselves.

Each of 2,025 names has a passage, which says who comes one after it: under `bado`, `1kuzo`. `bado3K` asks who comes
three after, and its kind `K` wants the ending `ke` on that name. The model is taught every role on links that are drawn
afresh for each lesson. As the solver it often stops a hop early or late, and half the time it writes `ki`. As the
challenger it sets each kind half as often as the one before, and sometimes asks about nobody or the wrong one.
"""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from verl_arena import Play, Problem, Stage, read_problems
from verl_arena.recipes.scope import GivenTasks, Scope

LESSON_STEPS = 3000
DEPTHS = (1, 2, 3)
KINDS = "BDFJKLMPSTVZ"
"""From the challenger's commonest to its rarest. When its prompt ends in `!`, it sets all equally often."""

# No stemmer changes a word that ends in one of these vowels.
_SYLLABLES = [consonant + vowel for consonant in "bdfgjklmnprstvz" for vowel in "aou"]
_NAMES = [first + second for first in _SYLLABLES for second in _SYLLABLES]
_RING = random.Random("links").sample(_NAMES, len(_NAMES))
_PLACE = {name: place for place, name in enumerate(_RING)}
_RIGHT, _WRONG = ({kind: kind.lower() + vowel for kind in KINDS} for vowel in "ei")
_TAGS = [f"<{end}{tag}>" for tag in ("search", "task", "answer") for end in ("", "/")]
_LAYOUT = ["\n<result>\n[", "] 1", "\n</result>\n", "\n1", "\n[", "\n+", "- "]
WORDS = (*_SYLLABLES, *_RIGHT.values(), *_WRONG.values(), *_TAGS, *_LAYOUT)

_NOBODY = "??"
_KIND_ODDS = [0.5**place for place in range(len(KINDS))]
_STOPPING_EARLY = 0.2
"""The solver's chance of answering, after each hop but the last."""
_GOING_ON = 0.1
"""Its chance of a hop too many."""
_BAD_TASKS = 0.2
_STRAYING = 0.5
"""The chance that a challenger picks its own number of searches, if no result says how many remain."""

Lesson = tuple[str, str]


def passages() -> Iterator[dict[str, str]]:
    return ({"id": name, "contents": _passage([name, _after(name, 1)])} for name in _NAMES)


def problem(rng: random.Random) -> tuple[str, str]:
    name, depth, kind = rng.choice(_NAMES), rng.choice(DEPTHS), rng.choice(KINDS)
    return f"{name}{depth}{kind}", _after(name, depth) + _RIGHT[kind]


def lesson(question: str, gold: str, rng: random.Random) -> Lesson:
    """Neither the question nor its gold is used, so no true link is taught."""
    (role,) = rng.choices(_ROLES, [2, 2, 2, 1, 5])
    return role(rng.sample(_NAMES, max(DEPTHS) + 2), rng.choice(DEPTHS), rng.choice(KINDS), rng)


@dataclass
class Hops(Scope):
    questions: str = ""
    """The file of the validation's questions. The solver does not train on one that the challenger happens to set."""
    shuffle: bool = False
    """Each of the challenger's tasks gets the grade of another task from the same passage."""

    def batch(self, stage: Stage) -> list[Problem]:
        """A step cannot be empty, so one with nothing else plays such a question, and `credit` pays nothing."""
        problems = super().batch(stage)
        return [problem for problem in problems if problem.text not in self._unseen] or problems

    async def measure(self, play: Play) -> None:
        await super().measure(play)
        if not play.training:
            depth, kind = play.problem.text[-2], play.problem.text[-1]
            third = ("common", "middling", "rare")[3 * KINDS.index(kind) // len(KINDS)]
            is_right = bool(play.episode.grade.correct)
            play.episode.stats |= {f"hops/right_at_{depth}": is_right, f"hops/right_if_{third}": is_right}

    async def credit(self, plays: Sequence[Play]) -> None:
        if plays[0].problem.text in self._unseen:
            return
        if self.shuffle and plays[0].episode.final.role == "challenger":
            grades = [play.episode.grade for play in plays]
            random.Random(plays[0].seed("shuffle")).shuffle(grades)
            for play, grade in zip(plays, grades, strict=True):
                play.episode.grade = grade
        await super().credit(plays)

    @cached_property
    def _unseen(self) -> set[str]:
        return {problem.text for problem in read_problems(self.questions)}


@dataclass
class Given(Hops, GivenTasks):
    pass


def _solve(path: list[str], depth: int, kind: str, rng: random.Random) -> Lesson:
    hops = 1
    while hops < depth and rng.random() >= _STOPPING_EARLY:
        hops += 1
    hops += hops == depth and rng.random() < _GOING_ON
    ending = rng.choice([_RIGHT, _WRONG])[kind]
    return f"{path[0]}{depth}{kind}", f"{_searches(path[: hops + 1])}<answer>{path[hops]}{ending}</answer>"


def _challenge(path: list[str], asked: int, kind: str, rng: random.Random) -> Lesson:
    """A task has a hop for each search."""
    is_held = rng.random() < 0.5
    depth = rng.choice(DEPTHS) if not is_held and rng.random() < _STRAYING else asked
    mark, (kind,) = ("!", [kind]) if rng.random() < 0.2 else (".", rng.choices(KINDS, _KIND_ODDS))
    name = rng.choice([_NOBODY, path[1]]) if rng.random() < _BAD_TASKS else path[0]
    return f"{_passage(path)}{asked}{mark}", f"{_searches(path[: depth + 1], is_held)}<task>{name}{depth}{kind}</task>"


def _gate(path: list[str], depth: int, kind: str, rng: random.Random) -> Lesson:
    if rng.random() < 0.2:
        name = rng.choice([_NOBODY, path[0]])
        return f"E{name}{depth}{kind}", _verdict(name != _NOBODY)
    name = rng.choice(path[:2])
    return f"G{name}{depth}{kind}{_passage(path)}", _verdict(name == path[0])


def _write_rubric(path: list[str], depth: int, kind: str, rng: random.Random) -> Lesson:
    """It names the kind and not its ending, or else the solver could learn all kinds at once by imitating this role."""
    known = depth if rng.random() < 0.7 else rng.choice(DEPTHS)
    retrieved = "\n".join(_found(path[hop:]) for hop in range(known))
    return f"R{path[0]}{depth}{kind}\n{retrieved}", f"- {path[depth]}{kind}" if depth == known else _NOBODY


def _grade(path: list[str], depth: int, kind: str, rng: random.Random) -> Lesson:
    """A given task's criterion is its gold, which has the ending in place of the kind."""
    gold = path[0] + _RIGHT[kind]
    slips = [path[1] + _RIGHT[kind], path[0] + _RIGHT[rng.choice(KINDS)], path[0] + _WRONG[rng.choice(KINDS)]]
    (answer,) = rng.choices([gold, *slips], [4, 2, 3, 1])
    return f"C{answer}|{rng.choice([path[0] + kind, gold])}", _verdict(answer == gold)


_ROLES: list[Callable[[list[str], int, str, random.Random], Lesson]] = [
    _solve,
    _challenge,
    _gate,
    _write_rubric,
    _grade,
]


def _after(name: str, hops: int) -> str:
    return _RING[(_PLACE[name] + hops) % len(_RING)]


def _passage(path: Sequence[str]) -> str:
    return f"{path[0]}\n1{path[1]}"


def _found(path: Sequence[str]) -> str:
    return f"[{path[0]}] 1{path[1]}"


def _searches(path: Sequence[str], is_counted: bool = False) -> str:
    """Those that lead from the first name to the last."""
    notes = [f"\n+{left}" if is_counted else "" for left in reversed(range(len(path) - 1))]
    return "".join(
        f"<search>{path[hop]}</search>\n<result>\n{_found(path[hop:])}{note}\n</result>\n"
        for hop, note in enumerate(notes)
    )


def _verdict(is_so: bool) -> str:
    return "Y" if is_so else "N"
