"""What the subcommands that play episodes have in common: finding a run and its problems, without Ray."""

import argparse
import asyncio
import functools
import os
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from verl_arena.arena import Arena
from verl_arena.data.selection import first_of_each_file, fitting
from verl_arena.errors import ArenaError
from verl_arena.hydra_config.compose import compose, saved_config
from verl_arena.hydra_config.overrides import overridden_keys
from verl_arena.hydra_config.paths import make_paths_absolute
from verl_arena.hydra_config.problems import deals, read_splits, validation_deals
from verl_arena.hydra_config.settings import settings_of
from verl_arena.recipe import load_recipe
from verl_arena.settings.run import Settings
from verl_arena.storage.run_folder import RECIPE_STATE, RunFolder, is_whole_model
from verl_arena.types.episode import Episode
from verl_arena.types.problem import Problem
from verl_arena.utils.notices import notice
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

    @functools.cached_property
    def settings(self) -> Settings:
        """The config, parsed once."""
        return settings_of(self.config)

    def arena(self) -> Arena:
        with doing("loading the recipe"):
            arena = Arena(self.settings)
        if self.checkpoint and not self.at_start:
            arena.recipe.load(self.checkpoint / RECIPE_STATE)
        return arena

    def seatings(self) -> list[dict[str, str]]:
        """Return the distinct seatings, with its untrained model in place of each policy that has no weights here."""
        settings = load_recipe(self.settings).settings
        lacking = set() if self.checkpoint else settings.policies.keys() - self.warm
        seatings = []
        for seating in settings.seatings():
            seated = {role: settings.base_of(label) if label in lacking else label for role, label in seating.items()}
            if seated not in seatings:
                seatings.append(seated)
        return seatings

    def weights(self, policy: str) -> Any:
        """Return the policy's adapter, or the path of its fully fine-tuned model."""
        from verl_arena.policies.adapters import Adapter
        from verl_arena.policies.start import starting_adapter

        settings = self.settings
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
    parser.add_argument("--base", action="store_true", help="use the untrained base model for the run's roles")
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
    parser.add_argument(
        "--data",
        action="append",
        metavar="FILE",
        help="problems to use instead of the validation problems; repeat it for several files",
    )
    parser.add_argument(
        "--limit", type=positive, metavar="N", help="only the first N problems, shared evenly among the files"
    )
    parser.add_argument("--samples", type=positive, metavar="N", help="episodes per problem (default: val_kwargs.n)")
    parser.add_argument("--output", type=writable, metavar="FILE", help=output)


def find_target(args: argparse.Namespace, name: str | None = None) -> Target:
    """Return the command's own target, or another run under the same overrides."""
    untrained = args.base and not name
    _refuse_idle_options(args)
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
    """Return the named problems, or else the validation problems. What the user asks for wins over a scale's limit."""
    data, given = target.config.data, overridden_keys(args.overrides)
    is_named = bool(getattr(args, "data", None)) or "data.val_files" in given
    has_cap = "data.val_max_samples" in given
    limit = args.limit or (data.val_max_samples if has_cap else None)
    if (is_named or args.limit) and not has_cap:
        data.val_max_samples = -1

    if target.run and not is_named:
        problems = _of_run(target.run, target.config, arena, limit)
    elif not data.val_files and (course := arena.recipe.course()):
        problems = course.val
    else:
        problems = _of_config(target.config, arena, limit)
    if not problems:
        raise ArenaError("There are no validation problems. Name some with --data.")
    problems = _first_that_fit(problems, limit or -1, arena, data.filter_overlong_prompts)
    if args.limit and len(problems) < args.limit:
        notice(f"--limit is {args.limit}, and there are only {len(problems)} problems.")
    return problems


def _of_config(config: DictConfig, arena: Arena, limit: int | None) -> list[Problem]:
    if not arena.game or config.data.train_files or config.data.val_files:
        return read_splits(config, arena.settings, training=False)[1]
    return validation_deals(limit) if limit and limit > 0 else deals(config, arena.settings)[1]


def _of_run(run: RunFolder, config: DictConfig, arena: Arena, limit: int | None) -> list[Problem]:
    """Return those that the run has stored, and for a higher limit the ones that `data.val_max_samples` cut off."""
    _refuse_other_split(saved_config(run), config)
    stored = run.read_problems("val")
    if limit is None or 0 < limit <= len(stored):
        return stored
    try:
        read_again = _of_config(config, arena, limit)
    except ArenaError as error:
        notice(f"the run has stored {len(stored)} problems, and no more can be read: {error}")
        return stored
    taken = {problem.id for problem in stored}
    if not taken <= {problem.id for problem in read_again}:
        # The file has changed, or the recipe has made the problems.
        return stored
    if not config.data.val_files:
        # A file that has grown is split in another place.
        taken |= {problem.id for problem in run.read_problems("train")}
    return [*stored, *(problem for problem in read_again if problem.id not in taken)]


def _refuse_other_split(saved: DictConfig, now: DictConfig) -> None:
    has_other_file = os.path.abspath(str(saved.data.train_files)) != os.path.abspath(str(now.data.train_files))
    if has_other_file or saved.arena.data != now.arena.data:
        raise ArenaError(
            "A run keeps its validation problems, so data.train_files and arena.data do not change them. "
            "Name other problems with --data, or more of them with --limit."
        )


def _first_that_fit(problems: list[Problem], limit: int, arena: Arena, drop: bool) -> list[Problem]:
    # A problem beyond the limit is not refused for its length, and one that is dropped does not count towards it.
    candidates = problems if drop else first_of_each_file(problems, limit)
    kept = fitting(candidates, arena.settings, arena.chats, drop)
    if not kept:
        raise ArenaError("Every problem is longer than data.max_prompt_length.")
    if len(kept) < len(candidates):
        notice(f"left out {len(candidates) - len(kept)} problems that are longer than data.max_prompt_length.")
    return first_of_each_file(kept, limit)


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


def _refuse_idle_options(args: argparse.Namespace) -> None:
    """Refuse options that another would override, or that would have no effect."""
    served = [item.partition("=")[0] for item in getattr(args, "served", ())]
    if len(set(served)) < len(served):
        raise ArenaError(f"--served names the policy {max(served, key=served.count)} twice.")
    if (served or getattr(args, "api_key_env", None)) and not args.endpoint:
        raise ArenaError(f"{'--served' if served else '--api-key-env'} is for a server. Name one with --endpoint.")
    if getattr(args, "data", None) and "data.val_files" in overridden_keys(args.overrides):
        raise ArenaError("--data and data.val_files both name the problems. Repeat --data to use several files.")


def _name_data(config: DictConfig, args: argparse.Namespace) -> None:
    if data := getattr(args, "data", None):
        config.data.val_files = data


def writable(text: str) -> Path:
    path = Path(text).expanduser()
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"there is no folder {path.parent}")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"{path} cannot be written")
    return path
