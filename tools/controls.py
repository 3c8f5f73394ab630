"""Controls for `verl-arena eval`: the same team with a role muted or two swapped, and one role's majority vote."""

import argparse
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from verl_arena.arena import Arena
from verl_arena.errors import ArenaError
from verl_arena.results.evaluation import Result, team_result
from verl_arena.reward_fns.answers.values import equal
from verl_arena.rollout.team import Team
from verl_arena.settings.run import Settings
from verl_arena.text.reasoning import after_reasoning, last_block
from verl_arena.tools.targets import with_progress
from verl_arena.types.episode import Episode
from verl_arena.types.problem import Problem
from verl_arena.types.turn import Turn
from verl_arena.utils.validation import suggest

MAX_VOTES = 64

Seatings = Sequence[Mapping[str, str]]


def add_control_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--mute", action="append", default=[], metavar="ROLE", help="also score the team with ROLE at its baseline"
    )
    parser.add_argument(
        "--swap",
        action="append",
        nargs=2,
        metavar="ROLE",
        help="also score the team with these two roles' policies exchanged",
    )
    parser.add_argument(
        "--vote", action="append", metavar="ROLE", help="also score ROLE's own majority vote, at the team's tokens"
    )


def check_controls(settings: Settings, args: argparse.Namespace) -> None:
    swapped = [role for pair in args.swap or () for role in pair]
    for role in [*args.mute, *swapped, *(args.vote or ())]:
        if role not in settings.roles:
            raise ArenaError(f"{role!r} is not one of {', '.join(settings.roles)}.{suggest(role, settings.roles)}")
    for role in swapped:
        if settings.roles[role].endpoint:
            raise ArenaError(f"--swap: the {role} is an endpoint, and has no policy to exchange.")
    for role in args.vote or ():
        if needed := _fields_of_teammates(settings.roles[role].prompt):
            raise ArenaError(
                f"--vote: the {role}'s prompt has {{{min(needed)}}}, which a teammate fills. Choose a role that "
                f"answers the problem alone, or override arena.roles.{role}.prompt."
            )


async def play_controls(
    arena: Arena, seatings: Seatings, problems: Sequence[Problem], samples: int, team: Result, args: argparse.Namespace
) -> list[Result]:
    """`team` is the result that they are controls for."""
    results = []
    for role in args.mute:
        results.append(team_result(f"{role} muted", await _play(arena, seatings, problems, samples, muted=[role])))
    for first, second in args.swap or ():
        swapped = [{**seating, first: seating[second], second: seating[first]} for seating in seatings]
        if all(seating in seatings for seating in swapped):
            print("note: --swap gives seatings that the team has already, so only their rows above can differ")
        results.append(team_result(f"{first} and {second} swapped", await _play(arena, swapped, problems, samples)))
    for role in args.vote or ():
        results.append(await _vote(arena, role, seatings, problems, samples, sum(team.tokens.values())))
    return results


def majority(turns: Sequence[Turn]) -> Turn:
    """The first turn that gives the commonest answer. One that states no answer has no vote."""
    camps: list[list[Turn]] = []
    for turn in filter(_stated, turns):
        camp = next((camp for camp in camps if _agree(camp[0], turn)), None)
        if camp:
            camp.append(turn)
        else:
            camps.append([turn])
    return max(camps, key=len, default=turns)[0]


def _fields_of_teammates(template: str) -> set[str]:
    """Braces after a backslash command, as in \\boxed{answer}, are LaTeX."""
    return set(re.findall(r"(?<![\w}])\{(\w+)\}", template)) - {"problem", "input"}


async def _play(
    arena: Arena, seatings: Seatings, problems: Sequence[Problem], samples: int, muted: Sequence[str] = ()
) -> list[Episode]:
    groups = [arena.validate(problem, samples, seating, muted) for seating in seatings for problem in problems]
    return await with_progress(groups)


async def _vote(
    arena: Arena, role: str, seatings: Seatings, problems: Sequence[Problem], samples: int, tokens: float
) -> Result:
    alone = _alone(arena, role)
    trial = await _play(alone, seatings, problems, samples=1)
    tokens_a_vote = max(1.0, fmean(episode.final.tokens for episode in trial))
    votes = min(MAX_VOTES, max(1, round(tokens / tokens_a_vote)))

    played = await _play(alone, seatings, problems, samples * votes)
    elections = []
    for start in range(0, len(played), votes):
        turns = [episode.final for episode in played[start : start + votes]]
        elections.append(replace(played[start], turns=turns, final=majority(turns)))
    return team_result(f"vote of {votes} by the {role}", elections)


def _alone(arena: Arena, role: str) -> Arena:
    """The role answers by itself, without tools. Greedy answers would all agree, so it samples as in training."""

    async def workflow(problem: Problem, team: Team) -> Turn:
        return await team[role].say()

    settings = arena.settings
    if settings.val_sampling.temperature == 0:
        settings = replace(settings, val_sampling=settings.sampling_for(role, training=True))
    return arena.with_workflow(workflow, settings)


def _stated(turn: Turn) -> str:
    """The reward function's own reading of the answer, or else its text."""
    if turn.grade and "pred" in turn.grade.details:
        return str(turn.grade.details["pred"] or "")
    text = last_block(turn.text, "answer") or after_reasoning(turn.text) or ""
    return " ".join(text.casefold().split())


def _agree(first: Turn, second: Turn) -> bool:
    return _stated(first) == _stated(second) or bool(equal(_stated(first), _stated(second)))
