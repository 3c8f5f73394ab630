"""Teams whose members each add two digits, modulo 10. The model has been taught a misconception about every sum.

A problem is six digits. Side by side, worker n adds the nth digit and the next. In a chain, each step adds the next
digit to what the step before has said.
"""

import asyncio
import random
import string
from collections.abc import Sequence
from typing import Any

from verl_arena import Problem, Team, Turn

LESSON_STEPS = 1500

_LEAST_SKILL, _MOST_SKILL = 0.3, 1.0
"""How often a sum is taught right lies between these. Otherwise it is taught with its own wrong answer."""
_ATTENTION = 0.7
"""The share of a fallible judge's verdicts that are exact. For the others it tosses a coin."""


def problem(rng: random.Random) -> tuple[str, str]:
    """The reward functions work from the digits, so those are the gold too."""
    digits = " ".join(rng.choices(string.digits, k=6))
    return digits, digits


def lesson(question: str, gold: str, rng: random.Random) -> tuple[str, str]:
    asked = _sum_at(question, rng.randrange(6))
    right, wrong, skill = _habit(asked)
    return asked, right if rng.random() < skill else wrong


async def side_by_side(problem: Problem, team: Team, workers_a_job: int = 1) -> Turn:
    """Code joins the answers: a line for each job, and on it what each of the job's workers said."""
    asked = [role.say(_sum_at(problem.text, place // workers_a_job)) for place, role in enumerate(team)]
    said = [turn.text if turn.text.isdigit() else "?" for turn in await asyncio.gather(*asked)]
    jobs = [said[first : first + workers_a_job] for first in range(0, len(said), workers_a_job)]
    return Turn("code", "\n".join(map(" ".join, jobs)))


async def jobs_done(data_source: str, solution_str: str, ground_truth: str, extra_info: Any = None) -> float:
    """The share of jobs that some worker got right."""
    jobs = solution_str.split("\n")
    return sum(_result(_sum_at(ground_truth, place)) in job.split() for place, job in enumerate(jobs)) / len(jobs)


async def chain(problem: Problem, team: Team) -> Turn:
    total, *digits = problem.text.split()
    for role, digit in zip(team, digits, strict=True):
        turn = await role.say(f"{total}+{digit}")
        total = turn.text
    return turn


async def total_right(data_source: str, solution_str: str, ground_truth: str, extra_info: Any = None) -> float:
    return float(solution_str == _result("+".join(ground_truth.split())))


async def step_right(data_source: str, solution_str: str, ground_truth: str, extra_info: Any) -> float:
    """What the exact judge knows, as one step's reward."""
    return float(solution_str == _result(extra_info["messages"][-1]["content"]))


async def fallible_step(data_source: str, solution_str: str, ground_truth: str, extra_info: Any) -> float:
    """What the fallible judge knows, as one step's reward."""
    luck = random.Random(repr((ground_truth, extra_info["role"], extra_info["messages"], solution_str)))
    is_right = await step_right(data_source, solution_str, ground_truth, extra_info)
    return is_right if luck.random() < _ATTENTION else float(luck.random() < 0.5)


async def exact_judge(problem: Problem, turns: Sequence[Turn]) -> bool:
    """Whether any step is wrong about the sum that it was asked."""
    return any(turn.text != _result(turn.messages[-1]["content"]) for turn in turns)


async def fallible_judge(problem: Problem, turns: Sequence[Turn]) -> bool:
    luck = _luck("attention", problem, turns)
    return await (exact_judge if luck < _ATTENTION else random_judge)(problem, turns)


async def judge_by_habit(problem: Problem, turns: Sequence[Turn]) -> bool:
    """The untrained model's knowledge, perfectly applied: it objects to any answer but the one it was taught most."""
    habits = [_habit(turn.messages[-1]["content"]) for turn in turns]
    likeliest = [right if skill > 0.5 else wrong for right, wrong, skill in habits]
    return [turn.text for turn in turns] != likeliest


async def random_judge(problem: Problem, turns: Sequence[Turn]) -> bool:
    return _luck("coin", problem, turns) < 0.5


def _habit(asked: str) -> tuple[str, str, float]:
    habits = random.Random(asked)
    right = _result(asked)
    return right, habits.choice(string.digits.replace(right, "")), habits.uniform(_LEAST_SKILL, _MOST_SKILL)


def _luck(purpose: str, problem: Problem, turns: Sequence[Turn]) -> float:
    return random.Random(repr((purpose, problem.text, [turn.text for turn in turns]))).random()


def _sum_at(question: str, place: int) -> str:
    digits = question.split()
    return f"{digits[place]}+{digits[(place + 1) % len(digits)]}"


def _result(asked: str) -> str:
    """No text for a sum that holds something other than numbers."""
    terms = asked.split("+")
    return str(sum(map(int, terms)) % 10) if all(term.isascii() and term.isdigit() for term in terms) else ""
