"""`verl-arena eval` for a game: payoffs and win rates by seat, in self-play and against each rival."""

import argparse
import asyncio
import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from statistics import fmean
from typing import Any

from verl_arena.arena import Arena
from verl_arena.errors import ArenaError
from verl_arena.results.console import table
from verl_arena.results.intervals import UNBOUNDED, Estimate, mean_of
from verl_arena.results.metrics import means
from verl_arena.results.payoffs import payoff_figures, verdict
from verl_arena.settings.game import SELF
from verl_arena.tools.samplers import sampling
from verl_arena.tools.targets import Target, with_progress
from verl_arena.types.episode import Episode
from verl_arena.types.problem import Problem
from verl_arena.utils.files import write_output


def evaluate_game(
    targets: Sequence[Target], arenas: list[Arena], problems: Sequence[Problem], args: argparse.Namespace
) -> None:
    for flag in ("mute", "swap", "vote"):
        if getattr(args, flag):
            raise ArenaError(f"--{flag} compares answers, and a game has none. For cross-play, use verl-arena rate.")
    report: dict[str, Any] = {"runs": []}
    payoffs = []
    for target in targets:
        episodes, figures = asyncio.run(_play(target, arenas.pop(0), problems, args))
        seats = _seats(episodes)
        report["runs"].append({"name": target.name, "seats": seats, "figures": figures})
        payoffs.append(_payoff_by_problem(episodes))
        print(f"{target.name}: {len(episodes)} games\n{_table(seats)}")
        print("".join(f"  {name} {value:.3f}\n" for name, value in figures.items()))
    if args.endpoint:
        print("note: a recipe's figures that need the policies' odds are left out, since a server gives none.")
    if args.against:
        gap = mean_of([payoffs[0][problem] - payoffs[1][problem] for problem in payoffs[0]], UNBOUNDED)
        report["comparison"] = {"difference": asdict(gap), "problems": len(problems)}
        noise = ", within noise" if gap.within_noise else ""
        print(f"{targets[0].name} minus {targets[1].name}: {gap.mean:+.3f} in payoff {_interval(gap)} (paired){noise}")
    if args.output:
        write_output(args.output, json.dumps(report, indent=2) + "\n")


async def _play(
    target: Target, arena: Arena, problems: Sequence[Problem], args: argparse.Namespace
) -> tuple[list[Episode], dict[str, float]]:
    samples = args.samples or target.config.actor_rollout_ref.rollout.val_kwargs.n
    matches = [None, *arena.settings.matches_against(arena.game.rivals if arena.game else ())]
    seatings = target.seatings()
    async with sampling(arena, target, args):
        games = [arena.validate(p, samples, own, match=m) for own in seatings for m in matches for p in problems]
        episodes = await with_progress(games)
        probed = {} if args.endpoint else means([await arena.probe(seating) for seating in seatings])
    return episodes, probed | means(episode.stats for episode in episodes)


def _seats(episodes: Sequence[Episode]) -> list[dict[str, Any]]:
    games = defaultdict(list)
    for episode in episodes:
        match = episode.match
        for role in [match.role] if match else episode.outcomes:
            games[match.opponent if match else SELF, role].append(episode)
    return [_seat(opponent, role, own) for (opponent, role), own in games.items()]


def _seat(opponent: str, role: str, games: Sequence[Episode]) -> dict[str, Any]:
    by_problem = defaultdict(list)
    for game in games:
        by_problem[game.problem.id].append(game.outcomes[role])
    verdicts = [verdict(game.outcomes, role) for game in games]
    return {
        "against": opponent,
        "role": role,
        "payoff": asdict(mean_of(list(map(fmean, by_problem.values())), UNBOUNDED)),
        **{kind: fmean(own == kind for own in verdicts) if any(verdicts) else None for kind in ("win", "draw")},
        **{ending: fmean(game.ending == ending for game in games) for ending in ("illegal", "overlong")},
    }


def _payoff_by_problem(episodes: Sequence[Episode]) -> dict[str, float]:
    by_problem = defaultdict(list)
    for episode in episodes:
        by_problem[episode.problem.id].append(episode)
    return {
        problem: fmean(value for name, value in payoff_figures(own) if name == "payoff")
        for problem, own in by_problem.items()
    }


def _table(seats: Sequence[dict[str, Any]]) -> str:
    rows = [["against", "seat", "payoff", "95% interval", "won", "drawn", "illegal", "overlong"]]
    for seat in seats:
        payoff = Estimate(**seat["payoff"])
        shares = ["-" if seat[key] is None else f"{seat[key]:.0%}" for key in ("win", "draw", "illegal", "overlong")]
        rows.append([seat["against"], seat["role"], f"{payoff.mean:+.3f}", _interval(payoff), *shares])
    return table(rows)


def _interval(estimate: Estimate) -> str:
    return f"[{estimate.low:+.3f}, {estimate.high:+.3f}]" if estimate.low < estimate.high else "no spread"
