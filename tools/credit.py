"""Show each role's credit and where the first errors are, by role and by message. It trains nothing.

  verl-arena credit +recipe=cofi_collab --limit 20         the untrained model, under the recipe's own rule
  verl-arena credit runs/mine arena.credit.name=shapley    a trained team, under another rule

A recipe that names no rule gets Shapley values. If it sets no blame, first errors are found by rollouts.
"""

import argparse
import asyncio
from dataclasses import replace

from omegaconf import OmegaConf

from verl_arena.errors import ArenaError
from verl_arena.results.credit_summary import describe_episode, summary
from verl_arena.results.metrics import finished
from verl_arena.rollout.failing import raise_if_failed
from verl_arena.tools import targets
from verl_arena.tools.rollouts import Rollouts
from verl_arena.tools.samplers import sampling
from verl_arena.types.episode import Episode
from verl_arena.utils.files import require_own, write_output
from verl_arena.utils.json_lines import as_line

_OPENING = r'\{"problem": \{[^\n]*\}, "sample": \d+, '


def add_arguments(parser: argparse.ArgumentParser) -> None:
    targets.add_target_arguments(parser)
    targets.add_problem_arguments(parser, output="also write every episode as JSON lines")
    parser.add_argument("--show", type=int, default=2, metavar="N", help="episodes to print (default: %(default)s)")
    parser.add_argument("--no-blame", action="store_true", help="do not look for first errors")


def run(args: argparse.Namespace) -> None:
    if args.output:
        require_own(args.output, "credit", _OPENING)
    target = targets.find_target(args)
    if target.arena().game:
        raise ArenaError(
            "A game has payoffs, and no correct answers to assign credit for. verl-arena eval shows each seat's payoff."
        )
    credit = target.config.arena.credit
    credit.name = credit.name or "shapley"
    # Pairs are for training, so no resamples are drawn.
    by_rollouts = {} if credit.get("blame") else {"judge": {"rollouts": 4}, "repair_judge": {"rollouts": 4}}
    blame = None if args.no_blame or not target.settings.has_right_answers else {"resamples": 0, **by_rollouts}
    OmegaConf.update(credit, "blame", blame, merge=bool(credit.get("blame")), force_add=True)
    # A copy parses the changed config anew.
    episodes = asyncio.run(_play(replace(target), args))
    print(f"{target.name}, credit by {credit.name}\n{summary(episodes)}")
    # A failure and a success come first, if there is one of each.
    kinds = [[episode for episode in episodes if bool(episode.grade.correct) == correct] for correct in (False, True)]
    for episode in [*kinds[0][:1], *kinds[1], *kinds[0][1:]][: max(0, args.show)]:
        print(f"\n{describe_episode(episode)}")
    if args.output:
        write_output(args.output, "".join(as_line(episode.to_json()) for episode in episodes))


async def _play(target: targets.Target, args: argparse.Namespace) -> list[Episode]:
    arena = target.arena()
    problems = targets.find_problems(target, arena, args)
    samples = args.samples or arena.settings.val_samples
    async with sampling(arena, target, args):
        episodes = await targets.with_progress([arena.train(p, samples, 0, target.seatings()[0]) for p in problems])
    if not finished(episodes):
        raise_if_failed(episodes)
    return Rollouts(arena, problems, samples).screen(episodes)
