"""Measure pass@1 or a game's payoffs with a 95% interval, for a run or the untrained base. It starts no Ray.

  verl-arena eval runs/agon-demo                    the last checkpoint, on the run's validation problems
  verl-arena eval runs/agon-demo --against start    and a paired comparison with its own step 0
  verl-arena eval runs/agon-demo --mute drafter     and with the team when a role says nothing
  verl-arena eval +recipe=grpo data.val_files=FILE  the untrained model in a recipe's seats

KEY=VALUE arguments override the config, as in training.
"""

import argparse
import asyncio
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from verl_arena.arena import Arena
from verl_arena.errors import ArenaError
from verl_arena.hydra_config.settings import settings_of
from verl_arena.results.console import table
from verl_arena.results.evaluation import Result, compare, results_of
from verl_arena.results.intervals import Estimate
from verl_arena.tools.controls import add_control_arguments, check_controls, play_controls
from verl_arena.tools.eval_game import evaluate_game
from verl_arena.tools.samplers import sampling
from verl_arena.tools.targets import (
    Target,
    add_problem_arguments,
    add_target_arguments,
    find_problems,
    find_target,
    warm_policies,
    with_progress,
)
from verl_arena.types.match import BASE
from verl_arena.types.problem import Problem
from verl_arena.utils.files import require_own, write_output
from verl_arena.utils.notices import notice

START = "start"
_SAMPLING = "actor_rollout_ref.rollout.val_kwargs.do_sample=true actor_rollout_ref.rollout.val_kwargs.temperature=1"
_OPENING = r'\{\s*"runs": \[\s*\{\s*"name":'
"""How the results of a team and of a game both begin."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_target_arguments(parser)
    add_problem_arguments(parser, output="also write the results as JSON")
    parser.add_argument("--against", metavar="RUN", help="compare with another run or checkpoint, `start` or `base`")
    add_control_arguments(parser)


def run(args: argparse.Namespace) -> None:
    if args.output:
        require_own(args.output, "eval", _OPENING)
    targets = [find_target(args)]
    if args.against:
        targets.append(_rival(targets[0], args))
    arenas = [target.arena() for target in targets]
    check_controls(arenas[0].settings, args)
    problems = find_problems(targets[0], arenas[0], args)

    if (args.samples or 1) > 1 and not arenas[0].game and not arenas[0].settings.val_sampling.temperature:
        notice(f"validation is greedy, so a problem's {args.samples} samples are alike. Add: {_SAMPLING}")

    if bool(arenas[0].game) != bool(arenas[-1].game):
        raise ArenaError("--against: only one of the two is a game.")
    if arenas[0].game:
        evaluate_game(targets, arenas, problems, args)
        return

    report: dict[str, Any] = {"runs": [], "controls": []}
    overall = []
    for target in targets:
        # Each arena is let go of, with its model, before the next loads its own.
        results, controls = asyncio.run(_evaluate(target, arenas.pop(0), problems, args, target is targets[0]))
        overall.append(results[-1])
        report["runs"].append({"name": target.name, "results": [result.to_json() for result in results]})
        print(_table(target, results, controls))
        for control in controls:
            paired = compare(results[-1], control)
            report["controls"].append({"result": control.to_json(), "comparison": paired})
            print(_comparison_line("the team", control.name, paired))
    if args.against:
        report["comparison"] = compare(*overall)
        print(_comparison_line(targets[0].name, targets[1].name, report["comparison"]))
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
    target: Target, arena: Arena, problems: Sequence[Problem], args: argparse.Namespace, with_controls: bool
) -> tuple[list[Result], list[Result]]:
    """The target's own results, and its controls'."""
    samples = args.samples or target.config.actor_rollout_ref.rollout.val_kwargs.n
    async with sampling(arena, target, args):
        played = [
            (seating, await with_progress([arena.validate(problem, samples, seating) for problem in problems]))
            for seating in target.seatings()
        ]
        results = results_of(played, arena.recipe.solo_answers)
        if not with_controls:
            return results, []
        return results, await play_controls(arena, target.seatings(), problems, samples, results[-1], args)


def _comparison_line(first: str, second: str, paired: dict[str, Any]) -> str:
    difference = "{mean:+.1%} [{low:+.1%}, {high:+.1%}]".format(**paired["difference"])
    counts = "better on {better} and worse on {worse} of {problems} problems".format(**paired)
    noise = ", within noise" if Estimate(**paired["difference"]).within_noise else ""
    return f"{first} minus {second}: {difference} (paired; {counts}){noise}"


def _table(target: Target, results: Sequence[Result], controls: Sequence[Result]) -> str:
    temperature = settings_of(target.config).val_sampling.temperature
    how = f"temperature {temperature:g}" if temperature else "greedy"
    width = max(len(result.name) for result in (*results, *controls))
    lines = [
        f"{target.name}: {len(results[0].per_problem)} problems x {results[0].samples}, {how}",
        f"  {'':<{width}}  pass@1  95% interval    cut off  tokens",
        *(f"  {result.name:<{width}}  {_scores(result)}" for result in (*results, *controls)),
    ]
    if figures := results[-1].figures:
        rows = [[name, f"{own.mean:.3f}", _interval(own)] for name, own in figures.items()]
        lines += ["", table(rows)]
    return "\n".join(lines) + "\n"


def _interval(figure: Estimate) -> str:
    """Equal values give an interval of no width, which would pass for certainty."""
    return f"[{figure.low:.3f}, {figure.high:.3f}]" if figure.low < figure.high else "no spread, so no interval"


def _scores(result: Result) -> str:
    row = result.to_json()
    text = "{mean:6.1%}  [{low:5.1%}, {high:6.1%}]".format(**row["pass@1"])
    text += f"  {result.truncated:6.0%}  {row['total_tokens']:.0f}"
    if len(result.tokens) > 1:
        text += " = " + " + ".join(f"{role} {count:.0f}" for role, count in result.tokens.items())
    if result.unscored:
        text += f"; {result.unscored} unscored answers left out"
    return text
