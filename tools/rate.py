"""Rate a game's run by cross-play among its versions, the base and its players. It starts no Ray.

  verl-arena rate runs/kuhn-demo                  writes ratings/ in the run folder, and adds them to report.html
  verl-arena rate runs/kuhn-demo --with random    and the built-in random player

Each pair plays the same game seeds with the seats swapped, and the higher total payoff wins a game seed.
"""

import argparse
import asyncio
import itertools
import json
from collections.abc import Collection, Sequence
from pathlib import Path
from statistics import fmean

from verl_arena.arena import Arena
from verl_arena.errors import ArenaError
from verl_arena.hydra_config.compose import saved_config
from verl_arena.results.payoffs import margin
from verl_arena.results.ratings import Ratings
from verl_arena.results.report import write_report
from verl_arena.results.report.sampling import spread
from verl_arena.settings.instances import frozen_instances
from verl_arena.storage.run_folder import RunFolder
from verl_arena.tools.rollouts import Rollouts
from verl_arena.tools.samplers import embedded_sampler
from verl_arena.tools.targets import Target, find_problems, positive, read_weights
from verl_arena.types.match import BASE, Match, snapshot_label
from verl_arena.types.problem import Problem
from verl_arena.utils.files import replace_text
from verl_arena.utils.progress import counting, doing
from verl_arena.utils.validation import require_known

MAX_VERSIONS = 32


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="RUN")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument(
        "--versions",
        type=positive,
        default=6,
        metavar="N",
        help="how many snapshots and checkpoints to rate, spread evenly up to the last (default: %(default)s)",
    )
    parser.add_argument(
        "--with",
        dest="players",
        action="append",
        default=[],
        metavar="PLAYER",
        help="also rate this player, in addition to those in the run's config",
    )
    parser.add_argument("--limit", type=positive, metavar="N", help="how many validation problems to use")
    parser.add_argument("--samples", type=positive, default=1, metavar="N", help="game seeds per problem (default: 1)")


def run(args: argparse.Namespace) -> None:
    folder, checkpoint = RunFolder.locate(args.folder)
    target = Target(str(args.folder), saved_config(folder, args.overrides), folder, checkpoint)
    arena = target.arena()
    if not arena.game or len(arena.settings.learning_roles) < 2:
        raise ArenaError(f"{args.folder} is not a game between two or more trained roles. Try verl-arena eval.")
    if args.versions > MAX_VERSIONS:
        raise ArenaError(f"--versions {args.versions} is over the limit of {MAX_VERSIONS}.")
    require_known(args.players, arena.players, "--with")
    problems = find_problems(target, arena, args)

    saved = folder.versions()
    versions = chosen_steps(saved, args.versions)
    players = [BASE, *dict.fromkeys([*_named_players(arena), *args.players]), *map(snapshot_label, versions)]
    weights = {
        snapshot_label(step, policy): read_weights(saved[step] / policy)
        for step in versions
        for policy in arena.settings.policies
    }
    frozen = [instance.name for instance in frozen_instances(arena.settings, arena.game)]
    bases = [*map(arena.settings.base_of, arena.settings.policies), *frozen]
    arena.sampler = embedded_sampler(arena, target, weights, bases)
    ratings = asyncio.run(cross_play(arena, players, problems, args.samples))

    output = folder.ratings / f"step_{max(versions)}.json"
    deals = len(problems) * args.samples
    replace_text(output, json.dumps(ratings.to_json() | {"deals": deals}, indent=2) + "\n")
    print(
        f"{args.folder}: {deals} game seeds per pair, in every seat. Each cell shows the row's win rate and mean "
        "payoff margin."
    )
    print(ratings.text())
    if ratings.failures:
        print(f"{len(ratings.failures)} episodes failed. Each one's game seed is left out for that pair of players.")
    print(f"\nresults in {output} and {write_report(folder)}")


def chosen_steps(steps: Collection[int], most: int) -> list[int]:
    """Pick steps at even spaces. Step 0 is left out where there are others: it is usually the base."""
    return spread(sorted({0, *steps}), most + 1)[1:] or [0]


async def cross_play(arena: Arena, players: Sequence[str], problems: Sequence[Problem], samples: int) -> Ratings:
    rollouts = Rollouts(arena, problems, samples)
    pairs = list(itertools.combinations(players, 2))
    try:
        with doing("rating", len(pairs), "pairs") as task:
            margins = {pair: await _leads(rollouts, *pair) for pair in counting(pairs, task)}
    finally:
        await arena.close()
    return Ratings.fit(players, margins, rollouts.failures)


async def _leads(rollouts: Rollouts, first: str, second: str) -> list[float]:
    """Return the first's lead on each deal. Each player takes each seat alone, against the other in all the rest.

    A deal with a failed episode is left out whole, since its other episodes would favour one seat.
    """
    settings = rollouts.arena.settings
    roles = settings.learning_roles
    # With two seats, the second player's turn alone would be the same games again.
    sides = [(1, first, second)] if len(roles) == 2 else [(1, first, second), (-1, second, first)]
    by_seating = []
    for (sign, alone, rest), role, usual in itertools.product(sides, roles, settings.seatings()):
        seating = {**usual, role: settings.opponent_for(usual[role], alone)}
        episodes = await rollouts.run([seating], [Match(role, rest)])
        by_seating.append([None if episode.failure else sign * margin(episode.outcomes, role) for episode in episodes])
    return [fmean(deal) for deal in zip(*by_seating, strict=True) if None not in deal]


def _named_players(arena: Arena) -> list[str]:
    game, league = arena.game, arena.settings.arena.league
    met = [name for name, weight in league.opponents.items() if weight] if league else []
    named = [*game.players, *game.rivals, *met] if game else []
    return [name for name in named if name in arena.players]
