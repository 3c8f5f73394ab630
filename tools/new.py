"""Make a folder with a runnable recipe of your own: a debate with a calculator and Shapley credit, to edit."""

import argparse
import re
from importlib import resources
from pathlib import Path

from verl_arena.errors import ArenaError

_CODE = {"": ("workflow.py", "reward.py"), "game": ("game.py",), "app": ("app.py",)}
"""Each kind's own files, by its folder in `templates/`."""
_OTHER_KINDS = {
    "game": "a two-player game with a league instead",
    "app": "a program on the openai client instead, with two agents",
}
_COMMON_FILES = ("recipe/NAME.yaml", "README.md", "test_NAME.py")

_HYDRA_VALUES = ("true", "false", "null", "inf", "nan")
"""Hydra reads these as values, not as names."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="NAME", help="the new folder, and the recipe's name")
    kinds = parser.add_mutually_exclusive_group()
    for kind, summary in _OTHER_KINDS.items():
        kinds.add_argument(f"--{kind}", dest="kind", action="store_const", const=kind, default="", help=summary)


def run(args: argparse.Namespace) -> None:
    folder, name = args.folder, args.folder.name
    if not re.fullmatch(r"[A-Za-z][\w-]{0,63}", name, re.ASCII) or name.lower() in _HYDRA_VALUES:
        raise ArenaError(f"{name!r} cannot name a recipe. Start with a letter, and use letters, digits, - and _ only.")
    if (resources.files("verl_arena.configs") / "recipe" / f"{name}.yaml").is_file():
        raise ArenaError(f"{name} is a built-in recipe. Choose another name.")
    require_new(folder)
    for file in (*_CODE[args.kind], *_COMMON_FILES):
        template = resources.files("verl_arena.tools") / "templates" / args.kind / f"{Path(file).name}.txt"
        target = folder / file.replace("NAME", name.replace("-", "_") if file.endswith(".py") else name)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(template.read_text("utf-8").replace("@NAME@", name), encoding="utf-8")
    print(f"Made {folder}/. To train it:\n  python -m verl.trainer.main_ppo --config-dir {folder} +recipe={name}")


def require_new(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ArenaError(f"{folder} already exists. Name a new or an empty folder.")
