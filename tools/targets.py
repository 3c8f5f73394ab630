"""What the verbs that play episodes have in common: finding a run and its problems, without Ray."""

import argparse
import asyncio
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from verl_arena.arena import Arena
from verl_arena.data.selection import at_most, fitting
from verl_arena.episode import Episode
from verl_arena.errors import ArenaError
from verl_arena.hydra_config.compose import compose, saved_config
from verl_arena.hydra_config.overrides import overridden_keys
from verl_arena.hydra_config.paths import make_paths_absolute
from verl_arena.hydra_config.problems import deals, read_splits
from verl_arena.hydra_config.settings import settings_of
from verl_arena.problem import Problem
from verl_arena.recipe import load_recipe
from verl_arena.storage.run_folder import RECIPE_STATE, RunFolder, is_whole_model
from verl_arena.utils.progress import doing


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
        with doing("loading the recipe"):
            arena = Arena(settings_of(self.config))
        if self.checkpoint and not self.at_start:
            arena.recipe.load(self.checkpoint / RECIPE_STATE)
        return arena

    def seatings(self) -> list[dict[str, str]]:
        settings = load_recipe(settings_of(self.config)).settings
        held = settings.policies if self.checkpoint else self.warm
        seatings = []
        for seating in settings.seatings():
            own = {role: policy if policy in held else settings.base_of(policy) for role, policy in seating.items()}
            if own not in seatings:
                seatings.append(own)
        return seatings

    def weights(self, policy: str) -> Any:
        """An adapter, or the path of a whole model."""
        from verl_arena.policies.adapters import Adapter
        from verl_arena.policies.start import starting_adapter

        settings = settings_of(self.config)
        if not self.checkpoint:
            return Adapter.load(Path(settings.policies[policy].adapter or ""))
        trained = read_weights(self.checkpoint / "policies" / policy)
        if not self.at_start:
            return trained
        is_adapter = isinstance(trained, Adapter)
        return starting_adapter(settings, policy, shape=trained) if is_adapter else settings.model_of(policy).path


def read_weights(folder: Path) -> Any:
    from verl_arena.policies.adapters import Adapter

    return str(folder) if is_whole_model(folder) else Adapter.load(folder)


def warm_policies(config: DictConfig) -> tuple[str, ...]:
    return tuple(name for name, policy in settings_of(config).policies.items() if policy.adapter)


def add_target_arguments(parser: argparse.ArgumentParser, rest: str = "KEY=VALUE") -> None:
    parser.add_argument("target", metavar="RUN", help="a run folder, one of its checkpoints, or +recipe=NAME")
    parser.add_argument("overrides", nargs="*", metavar=rest)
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
    elif arena.game and not (named or target.config.data.train_files or target.config.data.val_files):
        problems = deals(target.config, arena.settings)[1]
    else:
        problems = read_splits(target.config, arena.settings, training=False)[1]
    if not problems:
        raise ArenaError("There are no validation problems. Name some with --data.")
    drop = target.config.data.filter_overlong_prompts
    if not (problems := fitting(at_most(problems, args.limit or -1, None), arena.settings, arena.chats, drop)):
        raise ArenaError("Every problem is longer than data.max_prompt_length.")
    return problems


async def with_progress(groups: Sequence[Awaitable[list[Episode]]]) -> list[Episode]:
    with doing("playing", len(groups), "problems") as task:

        async def counted(group: Awaitable[list[Episode]]) -> list[Episode]:
            episodes = await group
            task.done += 1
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
