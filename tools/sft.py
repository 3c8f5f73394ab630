"""Warm-start each policy by supervised training, on examples by role or on a run's successful episodes.

  verl-arena sft +recipe=agon --examples chats.jsonl --output warm
  verl-arena sft +recipe=agon --episodes runs/teacher --output warm
  verl-arena sft +recipe=grpo --episodes runs/team --output warm     one policy, from a team of any roles

A policy learns the examples of every role that it fills, under that role's own prompt. It prints the overrides that
start a run from the result. --examples and --episodes may be repeated.
"""

import argparse
import asyncio
import shlex
from collections import Counter
from pathlib import Path

from verl_arena.arena import Arena
from verl_arena.errors import ArenaError
from verl_arena.tools import targets
from verl_arena.tools.new import require_new
from verl_arena.tools.warm_start.example_files import from_file
from verl_arena.tools.warm_start.examples import Example, from_run
from verl_arena.tools.warm_start.rows import Row, row_of
from verl_arena.utils.files import written_aside
from verl_arena.utils.progress import doing

MAX_EXAMPLES = 200_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="RECIPE", help="+recipe=NAME, or a run folder for its config")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument(
        "--examples", action="append", metavar="FILE", help="rows with a role, and a chat or a question and an answer"
    )
    parser.add_argument(
        "--episodes",
        action="append",
        type=Path,
        metavar="RUN",
        help="a run whose successes to learn, or a file from `eval --episodes` (default: RECIPE's)",
    )
    parser.add_argument(
        "--all-turns",
        action="store_true",
        help="a single policy learns all turns of another team, not just its answers",
    )
    parser.add_argument("--output", type=Path, required=True, metavar="DIR", help="a new folder, for DIR/POLICY")
    parser.add_argument("--epochs", type=targets.positive, default=3, metavar="N", help="default: %(default)s")
    parser.add_argument("--batch-size", type=targets.positive, default=8, metavar="N", help="default: %(default)s")
    parser.add_argument("--lr", type=float, metavar="RATE", help="default: 3e-4, or 1e-5 for full fine-tuning")
    parser.add_argument("--config-dir", type=Path, metavar="DIR", help="where recipe/NAME.yaml is")
    # The policies begin as a new run's would.
    parser.set_defaults(base=True)


def run(args: argparse.Namespace) -> None:
    require_new(args.output)
    if args.lr is not None and not 0 < args.lr < 1:
        raise ArenaError(f"--lr must be between 0 and 1, not {args.lr}.")
    with doing("reading the examples"):
        target = targets.find_target(args)
        arena = target.arena()
        left_out = Counter[str]()
        rows = asyncio.run(_rows_by_policy(_examples(args, target, arena, left_out), arena, left_out))
    for reason, count in left_out.items():
        print(f"left out: {count} examples {reason}")
    if not rows:
        raise ArenaError("There is no example for any policy to learn from.")

    with doing("loading the trainer"):
        from verl_arena.tools.warm_start.fitting import Lessons, fit

    settings, lessons = arena.settings, Lessons(args.epochs, args.batch_size, args.lr)
    overrides = []
    for policy in settings.policies:
        key, folder = f"++arena.policies.{policy}", args.output.absolute() / policy
        if policy not in rows:
            print(f"{policy}: no examples, so it starts as before")
            # Once one policy is listed, all must be.
            overrides += [] if policy in settings.arena.policies else [f"{key}.init_std=0"]
            continue
        with written_aside(folder) as aside:
            # A folder that cannot be written fails here, and not after the training.
            aside.mkdir()
            first, last = fit(policy, rows[policy], settings, target.config, lessons, aside)
        print(f"{policy}: {len(rows[policy])} examples, loss {first:.3f} at the first step and {last:.3f} at the last")
        value = str(folder) if shlex.quote(str(folder)) == str(folder) else f'"{folder}"'
        overrides.append(f"{key}.{'model' if settings.trains_all_weights(policy) else 'adapter'}={value}")
    print(f"To start from these, add:\n  {shlex.join(overrides)}")


def _examples(args: argparse.Namespace, target: targets.Target, arena: Arena, left_out: Counter[str]) -> list[Example]:
    runs = args.episodes or []
    if args.all_turns and (len(arena.settings.policies) > 1 or (args.examples and not runs)):
        raise ArenaError("--all-turns is for a recipe with one policy, which learns from --episodes.")
    if not (runs or args.examples):
        if not target.run:
            raise ArenaError("Name what to learn from, with --examples FILE or --episodes RUN.")
        runs = [target.run.path]
    examples = [example for spec in args.examples or () for example in from_file(spec, arena.settings)]
    successes = (example for run in runs for example in from_run(run, arena.settings, left_out, args.all_turns))
    # A group's samples often agree, and would weigh several times.
    examples += {repr(example): example for example in successes}.values()
    if len(examples) > MAX_EXAMPLES:
        raise ArenaError(f"{len(examples):,} examples are over the limit of {MAX_EXAMPLES:,}.")
    return examples


async def _rows_by_policy(examples: list[Example], arena: Arena, left_out: Counter[str]) -> dict[str, list[Row]]:
    rows: dict[str, list[Row]] = {}
    try:
        for example in examples:
            seat = arena.settings.roles[example.role]
            policies = [policy for policy in dict.fromkeys(seat.rotation) if policy in arena.settings.policies]
            if not policies:
                left_out[f"of the {example.role}, which has no policy"] += 1
            for policy in policies:
                if row := await row_of(example, policy, arena):
                    rows.setdefault(policy, []).append(row)
                else:
                    left_out[
                        f"of the {example.role} for {policy}, over data.max_prompt_length or max_response_length"
                    ] += 1
    finally:
        await arena.close()
    return rows
