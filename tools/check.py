"""Do all that training does before Ray starts, and print the plan: models, roles, problems, generations and memory.

  verl-arena check +recipe=agon
  verl-arena check +recipe=agon hardware=gpu trainer.n_gpus_per_node=8 --elsewhere

Give it the run's own overrides. It loads no weights, and writes nothing to the run folder but a recipe's own index.
"""

import argparse
import warnings
from pathlib import Path

from verl_arena.hydra_config.compose import compose_recipe
from verl_arena.utils.progress import doing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="+", metavar="KEY=VALUE", help="as for training, with +recipe=NAME")
    parser.add_argument("--config-dir", type=Path, metavar="DIR", help="where recipe/NAME.yaml is")
    parser.add_argument(
        "--elsewhere", action="store_true", help="the run is for another machine: do not look for GPUs or vLLM here"
    )


def run(args: argparse.Namespace) -> None:
    config = compose_recipe(args.overrides, args.config_dir)
    with warnings.catch_warnings(), doing("loading verl"):
        # verl warns of each of its engines that is not installed.
        warnings.filterwarnings("ignore", module="verl")
        from verl_arena.plugins.launch.forecast import generation_lines, memory_lines
        from verl_arena.plugins.launch.opening import claim_run
        from verl_arena.plugins.launch.preflight import prepare

    plan = prepare(config, args.elsewhere)
    if plan.run.lock.exists():
        claim_run(plan.run).release()
    here = not args.elsewhere and not plan.on_cluster
    print("\n".join([*plan.header, *generation_lines(plan), *memory_lines(plan, config, here)]))
    print("This run is complete." if plan.finished else "Nothing was found that would keep this run from starting.")
