"""Measure pass@1 or a game's payoffs with a 95% interval, for a run or the untrained base. It starts no Ray.

  verl-arena eval runs/agon-demo                    the last checkpoint, on the run's validation problems
  verl-arena eval runs/agon-demo --against start    and a paired comparison with its own step 0
  verl-arena eval runs/agon-demo --mute drafter     and with the team when a role says nothing
  verl-arena eval RUN --data A --data B             a row for each file and source, and their mean
  verl-arena eval +recipe=grpo data.val_files=FILE  the untrained model in a recipe's seats

KEY=VALUE arguments override the config, as in training.
"""

import argparse
import asyncio
import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from verl_arena.arena import Arena
from verl_arena.errors import ArenaError
from verl_arena.recipe import overrides
from verl_arena.results.console import printable
from verl_arena.results.evaluation import Result, breakdowns_of, results_of
from verl_arena.results.evaluation_table import metrics_table, results_table
from verl_arena.results.measures import common_measures
from verl_arena.results.metrics import finished, means
from verl_arena.storage import episode_log
from verl_arena.tools.controls import add_control_arguments, check_controls, play_controls
from verl_arena.tools.rollouts import Rollouts
from verl_arena.tools.samplers import sampling
from verl_arena.tools.targets import (
    Target,
    add_problem_arguments,
    add_target_arguments,
    find_problems,
    find_target,
    warm_policies,
    writable,
)
from verl_arena.types.match import BASE
from verl_arena.types.problem import Problem
from verl_arena.utils.files import require_own, write_output
from verl_arena.utils.notices import notice

START = "start"
_SAMPLING = "actor_rollout_ref.rollout.val_kwargs.do_sample=true actor_rollout_ref.rollout.val_kwargs.temperature=1"
_OPENING = r'\{\s*"runs": \[\s*\{\s*"name":'
"""How a file of results begins."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_target_arguments(parser)
    add_problem_arguments(parser, output="also write the results as JSON")
    parser.add_argument("--against", metavar="RUN", help="compare with another run or checkpoint, `start` or `base`")
    parser.add_argument("--episodes", type=writable, metavar="FILE", help="also write the episodes, to learn from")
    add_control_arguments(parser)


def run(args: argparse.Namespace) -> None:
    if args.output:
        require_own(args.output, "eval", _OPENING)
    if args.episodes:
        require_own(args.episodes, "eval --episodes", episode_log.OPENING)
    targets = [find_target(args)]
    if args.against:
        targets.append(_rival(targets[0], args))
    arenas = [target.arena() for target in targets]
    check_controls(arenas[0], args)
    if bool(arenas[0].game) != bool(arenas[-1].game):
        raise ArenaError("--against: only one of the two is a game.")
    problems = find_problems(targets[0], arenas[0], args)

    report: dict[str, Any] = {"runs": [], "controls": []}
    evaluated = []
    for target in targets:
        # Each arena is let go of, with its model, before the next loads its own.
        evaluated.append(asyncio.run(_evaluate(target, arenas.pop(0), problems, args, report)))
    if args.against:
        (ours, our_parts), (theirs, their_parts) = evaluated
        comparisons = _compare(ours, theirs)
        for name in filter(their_parts.__contains__, our_parts):
            comparisons += _compare(our_parts[name], their_parts[name], where=name)
        report |= {"comparison": comparisons[0], "comparisons": comparisons}
    if args.against == BASE and warm_policies(targets[0].config):
        print("note: this run began from trained adapters. For what it learned itself, use --against start.")
    if args.output:
        write_output(args.output, json.dumps(report, indent=2) + "\n")


def _rival(target: Target, args: argparse.Namespace) -> Target:
    if args.against == BASE:
        return replace(target, name="the untrained base", checkpoint=None, warm=())
    if args.endpoint:
        raise ArenaError("Both sides' policies share names, so with --endpoint only `--against base` is possible.")
    if args.against != START:
        return find_target(args, args.against)
    if not target.checkpoint:
        raise ArenaError("--against start needs a trained run, or one of its checkpoints.")
    return replace(target, name="its start", at_start=True)


async def _evaluate(
    target: Target, arena: Arena, problems: Sequence[Problem], args: argparse.Namespace, report: dict[str, Any]
) -> tuple[Result, dict[str, Result]]:
    """Roll out every seating, by itself and against each rival. Print the results, and add them to the report.

    Only the first run gets controls, and has its episodes written. Return the overall result, and those of the files
    and sources by name.
    """
    rollouts = Rollouts(arena, problems, args.samples or arena.settings.val_samples)
    temperature = arena.settings.val_sampling.temperature
    if rollouts.samples > 1 and not temperature and not arena.game:
        notice(f"validation is greedy, so a problem's {rollouts.samples} samples are alike. Add: {_SAMPLING}")
    if args.endpoint and overrides(arena.recipe, "probe"):
        notice("the recipe's metrics that need the policies' probabilities are left out, since a server gives none.")

    seatings = target.seatings()
    matches = [None, *arena.settings.matches_against(arena.game.rivals if arena.game else ())]
    async with sampling(arena, target, args):
        played = [(seating, await rollouts.run([seating], matches)) for seating in seatings]
        results = results_of(played, arena.recipe.solo_answers)
        team = results[-1]
        episodes = [episode for _, of_seating in played for episode in of_seating]
        controls = [] if report["runs"] else await play_controls(rollouts, seatings, team, args, episodes)
        probed = {} if args.endpoint else means([await arena.probe(seating) for seating in seatings])
    probed |= arena.recipe.measure_validation(finished(episodes))
    if args.episodes and not report["runs"]:
        episode_log.write_episodes(args.episodes, finished(episodes))

    how = f"temperature {temperature:g}" if temperature else "greedy"
    failed = f"; left out {len(rollouts.failures)} that failed" if rollouts.failures else ""
    print(f"{target.name}: {len(problems)} problems x {rollouts.samples}, {how}{failed}")
    breakdowns = breakdowns_of(episodes, team.reward)
    tables = [results_table(results, breakdowns, controls, team.measures), metrics_table(team.figures, probed)]
    for text in filter(None, tables):
        print(text, end="\n\n")
    report["runs"].append(
        {
            "name": target.name,
            "results": [result.to_json() for result in results if not result.seat],
            "seats": [result.to_json() for result in results if result.seat],
            **{name: value for breakdown in breakdowns for name, value in breakdown.to_json().items()},
            "figures": probed | {name: estimate.mean for name, estimate in team.figures.items()},
            "failures": rollouts.failures,
        }
    )
    for control in controls:
        paired, *_ = _compare(replace(team, name="the team"), control)
        report["controls"].append({"result": control.to_json(), "comparison": paired})
    parts = {result.name: result for breakdown in breakdowns for result in breakdown.results.values()}
    return replace(team, name=target.name), parts


def _compare(first: Result, second: Result, where: str = "") -> list[dict[str, Any]]:
    """Print how much better the first is in each measure that both have, and return that as JSON."""
    comparisons = []
    for measure in common_measures([first.reward, second.reward]):
        paired = measure.compare(first.values.get(measure.key, {}), second.values.get(measure.key, {}))
        if not paired:
            continue
        amount = measure.describe_difference(paired.difference)
        counts = f"better on {paired.better} and worse on {paired.worse} of {paired.problems} problems"
        noise = "" if paired.is_clear else ", within noise"
        label = f"  {printable(where)}" if where else f"{first.name} minus {second.name}"
        print(f"{label}: {measure.name} {amount} (paired; {counts}){noise}")
        comparisons.append({"metric": measure.name, **({"on": where} if where else {}), **asdict(paired)})
    if not comparisons and not where:
        raise ArenaError(f"No problem has a score from both {first.name} and {second.name}.")
    return comparisons
