"""What the verbs that play episodes have in common: finding a run, its problems and a sampler, without Ray."""

import argparse
import asyncio
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import DictConfig
from tqdm import tqdm

from verl_arena.arena import Arena
from verl_arena.data.selection import at_most, fitting
from verl_arena.episode import BASE, Episode
from verl_arena.errors import ArenaError
from verl_arena.hydra_config.compose import compose, saved_config
from verl_arena.hydra_config.overrides import overridden_keys
from verl_arena.hydra_config.paths import make_paths_absolute
from verl_arena.hydra_config.problems import read_splits
from verl_arena.hydra_config.settings import settings_of
from verl_arena.problem import Problem
from verl_arena.samplers.endpoint import EndpointSampler
from verl_arena.storage.run_folder import RECIPE_STATE, RunFolder


@dataclass(frozen=True)
class Target:
    name: str
    config: DictConfig
    run: RunFolder | None = None
    checkpoint: Path | None = None
    """None seats the base in every role, but for the `warm` policies."""
    at_start: bool = False
    """The policies are as they were at step 0, and the checkpoint gives only their shape."""
    warm: tuple[str, ...] = ()
    """Without a checkpoint: the policies that are seated with the adapters that the config starts them from."""

    def arena(self) -> Arena:
        arena = Arena(settings_of(self.config))
        if self.checkpoint and not self.at_start:
            arena.recipe.load(self.checkpoint / RECIPE_STATE)
        return arena

    def seatings(self) -> list[dict[str, str]]:
        settings = settings_of(self.config)
        held = settings.policies if self.checkpoint else self.warm
        seatings = []
        for seating in settings.seatings():
            own = {role: policy if policy in held else BASE for role, policy in seating.items()}
            if own not in seatings:
                seatings.append(own)
        return seatings

    def adapter(self, policy: str) -> Any:
        from verl_arena.policies.adapters import Adapter
        from verl_arena.policies.start import starting_adapter

        settings = settings_of(self.config)
        if not self.checkpoint:
            return Adapter.load(Path(settings.policies[policy].adapter or ""))
        trained = Adapter.load(self.checkpoint / "policies" / policy)
        return starting_adapter(settings, policy, shape=trained) if self.at_start else trained


def warm_policies(config: DictConfig) -> tuple[str, ...]:
    return tuple(name for name, policy in settings_of(config).policies.items() if policy.adapter)


def add_target_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="RUN", help="a run folder, one of its checkpoints, or +recipe=NAME")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--base", action="store_true", help="seat the untrained base in the run's roles")
    parser.add_argument("--endpoint", metavar="URL", help="sample from this OpenAI-compatible server (…/v1)")
    parser.add_argument(
        "--served",
        action="append",
        default=[],
        metavar="POLICY=NAME",
        help="the server's name for a policy (default: its own name, and the model's path for base)",
    )
    parser.add_argument("--api-key-env", metavar="NAME", help="the environment variable that holds the server's key")
    parser.add_argument("--config-dir", type=Path, metavar="DIR", help="where recipe/NAME.yaml is")


def add_problem_arguments(parser: argparse.ArgumentParser, output: str) -> None:
    parser.add_argument("--data", metavar="FILE", help="problems to use instead of the validation problems")
    parser.add_argument("--limit", type=positive, metavar="N", help="only the first N problems")
    parser.add_argument("--samples", type=positive, metavar="N", help="episodes a problem (default: val_kwargs.n)")
    parser.add_argument("--output", type=_writable, metavar="FILE", help=output)


def find_target(args: argparse.Namespace, name: str | None = None) -> Target:
    """The command's own target, or another run under the same overrides."""
    untrained = args.base and not name
    name = name or args.target
    if name.startswith("+recipe="):
        config = compose([name, *args.overrides], args.config_dir)
        _name_data(config, args)
        make_paths_absolute(config)
        warm = () if untrained else warm_policies(config)
        return Target(f"{name}, {'at its start' if warm else 'untrained'}", config, warm=warm)

    run, checkpoint = (RunFolder(name), None) if untrained else RunFolder.locate(Path(name))
    config = saved_config(run, args.overrides)
    _name_data(config, args)
    return Target(str(checkpoint or f"{name}, untrained"), config, run, checkpoint)


def find_problems(target: Target, arena: Arena, args: argparse.Namespace) -> list[Problem]:
    named = args.data or "data.val_files" in overridden_keys(args.overrides)
    if target.run and not named:
        problems = target.run.read_problems("val")
    elif not named and (course := arena.recipe.course()):
        problems = course.val
    else:
        problems = read_splits(target.config, arena.settings, training=False)[1]
    if not problems:
        raise ArenaError("There are no validation problems. Name some with --data.")
    drop = target.config.data.filter_overlong_prompts
    if not (problems := fitting(at_most(problems, args.limit or -1, None), arena.settings, arena.chat, drop)):
        raise ArenaError("Every problem is longer than data.max_prompt_length.")
    return problems


@asynccontextmanager
async def sampling(arena: Arena, target: Target, args: argparse.Namespace) -> AsyncIterator[None]:
    """Give the arena a sampler that holds the target's policies."""
    policies = {policy for seating in target.seatings() for policy in seating.values()}
    endpoint = _endpoint(arena, policies, args) if args.endpoint else None
    try:
        if endpoint:
            await endpoint.check()
        arena.sampler = endpoint or _embedded(arena, policies, target)
        yield
    finally:
        await arena.close()
        if endpoint:
            await endpoint.close()


async def with_progress(groups: Sequence[Awaitable[list[Episode]]]) -> list[Episode]:
    with tqdm(total=len(groups), unit="problem", leave=False, disable=None, file=sys.stderr) as bar:

        async def counted(group: Awaitable[list[Episode]]) -> list[Episode]:
            episodes = await group
            bar.update()
            return episodes

        return [episode for group in await asyncio.gather(*map(counted, groups)) for episode in group]


def positive(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError("must be a whole number above 0")
    return int(text)


def _name_data(config: DictConfig, args: argparse.Namespace) -> None:
    if data := getattr(args, "data", None):
        config.data.val_files = data


def _writable(text: str) -> Path:
    if not Path(text).parent.is_dir():
        raise argparse.ArgumentTypeError(f"there is no folder {Path(text).parent}")
    return Path(text)


def _endpoint(arena: Arena, policies: set[str], args: argparse.Namespace) -> EndpointSampler:
    names = {BASE: arena.settings.model.path, **{policy: policy for policy in arena.settings.policies}}
    for item in args.served:
        policy, _, name = item.partition("=")
        if policy not in names or not name:
            raise ArenaError(f"--served {item}: give POLICY=NAME, with POLICY one of {', '.join(names)}.")
        names[policy] = name
    if args.api_key_env and not os.environ.get(args.api_key_env):
        raise ArenaError(f"--api-key-env: {args.api_key_env} is not set.")
    key = os.environ[args.api_key_env] if args.api_key_env else None
    if any((seat.judge and not seat.endpoint) or seat.baseline == BASE for seat in arena.settings.seats.values()):
        policies = policies | {BASE}
    return EndpointSampler(args.endpoint, {policy: names[policy] for policy in policies}, arena.chat, key)


def _embedded(arena: Arena, policies: set[str], target: Target) -> Any:
    import torch
    from transformers.utils.logging import disable_progress_bar

    from verl_arena.samplers.embedded import EmbeddedSampler, device_memory

    disable_progress_bar()
    adapters = {name: target.adapter(name) for name in policies - {BASE}}
    device, dtype = ("cuda", "bfloat16") if torch.cuda.is_available() else ("cpu", "float32")
    rollout = target.config.actor_rollout_ref.rollout
    memory = rollout.gpu_memory_utilization * device_memory(device)
    sampler = EmbeddedSampler(arena.settings.model, device, dtype, min(64, rollout.max_num_seqs), memory)
    for name, adapter in adapters.items():
        sampler.load_adapter(name, adapter)
    return sampler
