"""Linked facts that the model has never seen, so that an answer needs a search for each hop.

Each of 2,025 names has a passage, which says who comes one after it: under `bado`, `1kuzo`. `bado3` asks who comes
three after. The model is taught every role on links that are drawn afresh for each lesson. As the solver it often stops
a hop early or late, and as the challenger it prefers few hops, and sometimes asks about nobody or the wrong one.
"""

import random
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from verl_arena import Play, Problem, Stage, read_problems
from verl_arena.recipes.scope import GivenTasks, Scope

LESSON_STEPS = 3000
DEPTHS = (1, 2, 3, 4)
ONE_DEPTH = 3
"""What the challenger is taught to ask for when its prompt ends in `!`."""

# No stemmer changes a word that ends in one of these vowels.
_SYLLABLES = [consonant + vowel for consonant in "bdfgjklmnprstvz" for vowel in "aou"]
_NAMES = [first + second for first in _SYLLABLES for second in _SYLLABLES]
_RING = random.Random("links").sample(_NAMES, len(_NAMES))
_PLACE = {name: place for place, name in enumerate(_RING)}
_TAGS = [f"<{end}{tag}>" for tag in ("search", "task", "answer") for end in ("", "/")]
WORDS = (*_SYLLABLES, *_TAGS, "\n<result>\n[", "] 1", "\n</result>\n", "\n1", "\n[", "- ")

_NOBODY = "??"
_DEPTH_ODDS = (4, 3, 2, 1)
_STOPPING_EARLY = 0.4
"""The solver's chance of answering, after each hop but the last."""
_GOING_ON = 0.1
"""Its chance of a hop too many."""
_BAD_TASKS = 0.2

Lesson = tuple[str, str]


def passages() -> Iterator[dict[str, str]]:
    return ({"id": name, "contents": _passage([name, _after(name, 1)])} for name in _NAMES)


def problem(rng: random.Random) -> tuple[str, str]:
    name, depth = rng.choice(_NAMES), rng.choice(DEPTHS)
    return f"{name}{depth}", _after(name, depth)


def lesson(question: str, gold: str, rng: random.Random) -> Lesson:
    """Neither the question nor its gold is used, so no true link is taught."""
    roles: list[Callable[[list[str], random.Random], Lesson]] = [_solve, _challenge, _gate, _write_rubric, _grade]
    (role,) = rng.choices(roles, [3, 2, 2, 1, 2])
    return role(rng.sample(_NAMES, max(DEPTHS) + 2), rng)


@dataclass
class Hops(Scope):
    questions: str = ""
    """The file of the validation's questions. The solver does not train on one that the challenger happens to set."""
    shuffle: bool = False
    """Each of the solver's answers gets the verdict on another answer to the same task."""

    def batch(self, stage: Stage) -> list[Problem]:
        """A step cannot be empty, so one with nothing else plays such a question, and `credit` pays nothing."""
        problems = super().batch(stage)
        return [problem for problem in problems if problem.text not in self._unseen] or problems

    async def measure(self, play: Play) -> None:
        await super().measure(play)
        episode = play.episode
        if play.training and (depth := re.fullmatch(r"\w{4}([1-4])", episode.grade.details.get("task", ""))):
            episode.stats["hops/depth_set"] = int(depth[1])
        elif not play.training:
            episode.stats[f"hops/right_at_{play.problem.text[-1]}"] = bool(episode.grade.correct)

    async def credit(self, plays: Sequence[Play]) -> None:
        if plays[0].problem.text in self._unseen:
            return
        if self.shuffle and plays[0].episode.final.role == "solver":
            grades = [play.episode.grade for play in plays]
            others = random.Random(plays[0].seed("shuffle")).sample(grades, len(grades))
            for play, own, other in zip(plays, grades, others, strict=True):
                play.episode.grade = replace(own, score=other.score)
        await super().credit(plays)

    @cached_property
    def _unseen(self) -> set[str]:
        return {problem.text for problem in read_problems(self.questions)}


@dataclass
class Given(Hops, GivenTasks):
    pass


def _solve(path: list[str], rng: random.Random) -> Lesson:
    depth, hops = rng.choice(DEPTHS), 1
    while hops < depth and rng.random() >= _STOPPING_EARLY:
        hops += 1
    hops += hops == depth and rng.random() < _GOING_ON
    return f"{path[0]}{depth}", f"{_searches(path[: hops + 1])}<answer>{path[hops]}</answer>"


def _challenge(path: list[str], rng: random.Random) -> Lesson:
    """The passage is the first hop."""
    mark, (depth,) = ("!", [ONE_DEPTH]) if rng.random() < 0.2 else (".", rng.choices(DEPTHS, _DEPTH_ODDS))
    name = rng.choice([_NOBODY, path[1]]) if rng.random() < _BAD_TASKS else path[0]
    return _passage(path) + mark, f"{_searches(path[1 : depth + 1])}<task>{name}{depth}</task>"


def _gate(path: list[str], rng: random.Random) -> Lesson:
    depth = rng.choice(DEPTHS)
    if rng.random() < 0.1:
        name = rng.choice([_NOBODY, path[0]])
        return f"E{name}{depth}", _verdict(name != _NOBODY)
    name = rng.choice([path[0], rng.choice([path[1], _near(path[0], rng)])])
    return f"G{_passage(path)}|{name}{depth}", _verdict(name == path[0])


def _write_rubric(path: list[str], rng: random.Random) -> Lesson:
    """There is none for a task that goes further than what was retrieved."""
    known = rng.choice(DEPTHS)
    depth = known if rng.random() < 0.7 else rng.choice(DEPTHS)
    retrieved = "\n".join(_found(path[hop:]) for hop in range(1, known))
    return f"R{path[0]}{depth}|{_passage(path)}\n{retrieved}", f"- {path[depth]}" if depth <= known else _NOBODY


def _grade(path: list[str], rng: random.Random) -> Lesson:
    answer = rng.choice([path[0], rng.choice([path[1], _near(path[0], rng)])])
    return f"C{answer}|{path[0]}", _verdict(answer == path[0])


def _after(name: str, hops: int) -> str:
    return _RING[(_PLACE[name] + hops) % len(_RING)]


def _near(name: str, rng: random.Random) -> str:
    other = rng.choice(_SYLLABLES)
    return rng.choice([other + name[2:], name[:2] + other])


def _passage(path: Sequence[str]) -> str:
    return f"{path[0]}\n1{path[1]}"


def _found(path: Sequence[str]) -> str:
    return f"[{path[0]}] 1{path[1]}"


def _searches(path: Sequence[str]) -> str:
    """Those that lead from the first name to the last."""
    return "".join(
        f"<search>{name}</search>\n<result>\n{_found(path[hop:])}\n</result>\n" for hop, name in enumerate(path[:-1])
    )


def _verdict(is_so: bool) -> str:
    return "Y" if is_so else "N"
