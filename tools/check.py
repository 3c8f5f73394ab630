"""Do all that training does before Ray starts, and print the plan: models, roles, problems, generations and memory.

  verl-arena check +recipe=agon
  verl-arena check +recipe=agon hardware=gpu trainer.n_gpus_per_node=8 --elsewhere --gpu-memory 80

Give it the run's own overrides. It loads no weights, and writes nothing to the run folder but a recipe's own index.
"""

import argparse
import warnings
from pathlib import Path

from verl_arena.errors import ArenaError
from verl_arena.hydra_config.compose import compose_recipe
from verl_arena.utils.progress import doing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="+", metavar="KEY=VALUE", help="as for training, with +recipe=NAME")
    parser.add_argument("--config-dir", type=Path, metavar="DIR", help="where recipe/NAME.yaml is")
    parser.add_argument(
        "--elsewhere", action="store_true", help="the run is for another machine: do not look for GPUs or vLLM here"
    )
    parser.add_argument("--gpu-memory", type=float, metavar="GIB", help="plan for GPUs of this size")


def run(args: argparse.Namespace) -> None:
    size = [] if args.gpu_memory is None else [f"arena.gpu_memory={args.gpu_memory}"]
    config = compose_recipe([*args.overrides, *size], args.config_dir)
    if size and config.trainer.device == "cpu":
        raise ArenaError("--gpu-memory is for a run on GPUs. Add hardware=gpu and trainer.n_gpus_per_node.")
    with warnings.catch_warnings(), doing("loading verl"):
        # verl warns of each of its engines that is not installed.
        warnings.filterwarnings("ignore", module="verl")
        from verl_arena.plugins.instance_config import instances_in
        from verl_arena.plugins.launch.forecast import generation_lines
        from verl_arena.plugins.launch.memory import memory_lines
        from verl_arena.plugins.launch.opening import claim_run
        from verl_arena.plugins.launch.preflight import prepare

    plan = prepare(config, args.elsewhere)
    if plan.run.lock.exists():
        claim_run(plan.run).release()
    lines = [*plan.header, *generation_lines(plan)]
    if config.trainer.device == "cpu":
        lines += memory_lines(config, instances_in(config, plan.arena.settings))
    print("\n".join(lines))
    print("This run is complete." if plan.finished else "Nothing was found that would keep this run from starting.")
