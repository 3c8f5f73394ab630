"""Controls for `verl-arena eval`: the same team with a role muted or two swapped, and one role's majority vote."""

import argparse
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from verl_arena.arena import Arena
from verl_arena.errors import ArenaError
from verl_arena.results.evaluation import Result, answered_by, team_result
from verl_arena.results.metrics import finished
from verl_arena.reward_fns.answers import majority
from verl_arena.rollout.team import Team
from verl_arena.settings.arena import RoleSettings
from verl_arena.text.reasoning import after_reasoning, last_block
from verl_arena.tools.rollouts import Rollouts, Seatings
from verl_arena.types.episode import Episode
from verl_arena.types.problem import Problem
from verl_arena.types.turn import Turn
from verl_arena.utils.validation import require_known

MAX_VOTES = 64


def add_control_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--mute",
        action="append",
        default=[],
        metavar="ROLE",
        help="also score the team with ROLE replaced by its baseline",
    )
    parser.add_argument(
        "--swap",
        action="append",
        default=[],
        nargs=2,
        metavar="ROLE",
        help="also score the team with these two roles' policies exchanged",
    )
    parser.add_argument(
        "--vote",
        action="append",
        default=[],
        metavar="ROLE",
        help="also score ROLE's own majority vote, at the team's tokens",
    )


def check_controls(arena: Arena, args: argparse.Namespace) -> None:
    settings = arena.settings
    swapped = [role for pair in args.swap for role in pair]
    named = [*args.mute, *swapped, *args.vote]
    if named and arena.game:
        raise ArenaError(
            "--mute, --swap and --vote compare answers, and a game has none. For cross-play, use verl-arena rate."
        )
    require_known(named, settings.roles, "--mute, --swap or --vote")
    for role in swapped:
        if settings.roles[role].endpoint:
            raise ArenaError(f"--swap: the {role} is an endpoint, and has no policy to exchange.")
    for role in args.vote:
        if needed := _fields_of_teammates(settings.roles[role].prompt):
            raise ArenaError(
                f"--vote: the {role}'s prompt has {{{min(needed)}}}, which a teammate fills. Choose a role that "
                f"answers the problem alone, or override arena.roles.{role}.prompt."
            )


async def play_controls(
    rollouts: Rollouts, seatings: Seatings, team: Result, args: argparse.Namespace, episodes: Sequence[Episode] = ()
) -> list[Result]:
    """Score the controls that the flags ask for. `team` is the result that they are controls for, of these episodes."""
    results = []
    for role in args.mute:
        results.append(team_result(f"{role} muted", await rollouts.run(seatings, muted=[role])))
    for first, second in args.swap:
        swapped = [{**seating, first: seating[second], second: seating[first]} for seating in seatings]
        if all(seating in seatings for seating in swapped):
            print("note: --swap gives role assignments that the team has already, so only their rows above can differ")
        results.append(team_result(f"{first} and {second} swapped", await rollouts.run(swapped)))
    for role in args.vote:
        turns = (turn for episode in episodes for turn in episode.turns if turn.role == role)
        alone = _alone(rollouts.arena, role, _programs_system_prompt(turns, rollouts.arena.settings.roles[role]))
        results.append(await _vote(rollouts, alone, role, seatings, sum(team.tokens.values())))
    return results


def winner(turns: Sequence[Turn]) -> Turn:
    """Return the first turn that gives the commonest answer. One that states no answer has no vote."""
    return turns[min(majority(list(map(_stated, turns))), default=0)]


def _fields_of_teammates(template: str) -> set[str]:
    """Braces after a backslash command, as in \\boxed{answer}, are LaTeX."""
    return set(re.findall(r"(?<![\w}])\{(\w+)\}", template)) - {"problem", "input"}


async def _vote(rollouts: Rollouts, alone: Arena, role: str, seatings: Seatings, tokens: float) -> Result:
    trial = team_result(f"the {role} alone", await rollouts.run(seatings, arena=alone, samples=1))
    tokens_a_vote = max(1.0, sum(trial.tokens.values()))
    votes = min(MAX_VOTES, max(1, round(tokens / tokens_a_vote)))

    episodes = await rollouts.run(seatings, arena=alone, samples=rollouts.samples * votes)
    elections = [_election(episodes[start : start + votes]) for start in range(0, len(episodes), votes)]
    return team_result(f"vote of {votes} by the {role}", elections)


def _election(ballots: Sequence[Episode]) -> Episode:
    """Return one episode with the majority's answer. It has failed only if every ballot has."""
    cast = finished(ballots)
    if not cast:
        return ballots[0]
    turns = [episode.final for episode in cast]
    return answered_by(cast[0], winner(turns), turns)


def _programs_system_prompt(turns: Iterable[Turn], role: RoleSettings) -> str | None:
    """Return the system prompt that a program gives a role, without any words on tools, if it is always the same."""
    firsts = (turn.messages[0] for turn in turns if turn.key and turn.messages)
    texts = {message["content"] for message in firsts if message["role"] == "system"}
    if len(texts) != 1:
        return None
    (text,) = texts
    on_tools = role.tool_prompt.partition("{tools}")[0]
    return (text.partition(on_tools)[0] if on_tools else text).strip() or None


def _alone(arena: Arena, role: str, system: str | None) -> Arena:
    """The role answers by itself, without tools. Greedy answers would all agree, so it samples as in training."""

    async def workflow(problem: Problem, team: Team) -> Turn:
        return await team[role].say()

    settings = arena.settings
    if system:
        roles = settings.arena.roles | {role: replace(settings.roles[role], system=system)}
        settings = replace(settings, arena=replace(settings.arena, roles=roles))
    if settings.val_sampling.temperature == 0:
        settings = replace(settings, val_sampling=settings.sampling_for(role, training=True))
    return arena.with_workflow(workflow, settings)


def _stated(turn: Turn) -> str:
    """The reward function's own reading of the answer, or else its text."""
    if turn.grade and "pred" in turn.grade.details:
        return str(turn.grade.details["pred"] or "")
    text = last_block(turn.text, "answer") or after_reasoning(turn.text) or ""
    return " ".join(text.casefold().split())
