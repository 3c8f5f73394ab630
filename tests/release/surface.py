"""What programs are written against: names, signatures, config keys, verbs, flags and `make` targets.

    .venv/bin/python -m tests.release.surface

writes `VERSION/surface.json` from the installed version. It is made once, at its release, and never again.
"""

import argparse
import ast
import dataclasses
import functools
import importlib
import inspect
import json
import re
from importlib import metadata
from pathlib import Path

from omegaconf import OmegaConf

from tests.e2e.runs import ROOT
from verl_arena.plugins.config import compose
from verl_arena.tools.main import VERBS

HERE = Path(__file__).parent
REWARDS = ("math", "code", "qa", "rubric")
EXPORTING = ("", ".credit", ".recipes.agon", ".recipes.cofi", ".recipes.scope")


def locate(dotted):
    module, _, name = dotted.rpartition(".")
    return getattr(importlib.import_module(module), name)


def parameters(function):
    """Each as [name, kind, default]. A default is its `repr`, or None where there is none."""
    return [
        [p.name, p.kind.name, None if p.default is p.empty else re.sub(r"^(\w+)\(.+\)$", r"\1(...)", repr(p.default))]
        for p in inspect.signature(function).parameters.values()
    ]


def members(kind):
    """A class's public attributes, with the parameters of those that are methods."""
    found = {field.name: None for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else {}
    for base in kind.__mro__:
        found |= dict.fromkeys(inspect.get_annotations(base))
    for name, member in inspect.getmembers(kind):
        found[name] = parameters(member) if inspect.isfunction(member) else None
    return {
        name: value for name, value in sorted(found.items()) if name in ("__getitem__", "__iter__") or name[0] != "_"
    }


def arguments(verb):
    """A verb's arguments by flag, or by position."""
    parser = argparse.ArgumentParser(add_help=False)
    importlib.import_module(f"verl_arena.tools.{verb}").add_arguments(parser)
    positions = iter(range(len(parser._actions)))
    return {
        name: {"nargs": action.nargs, "default": repr(action.default), "choices": list(action.choices or ())}
        for action in parser._actions
        for name in action.option_strings or [str(next(positions))]
    }


def config_keys(recipe, hardware, scale):
    """The keys that can be overridden without a `+`, beyond verl's own."""
    return sorted(_keys(f"+recipe={recipe}", f"hardware={hardware}", f"scale={scale}") - _keys())


@functools.cache
def _keys(*overrides):
    def leaves(node, prefix=""):
        for key, value in node.items():
            yield f"{prefix}{key}"
            if isinstance(value, dict):
                yield from leaves(value, f"{prefix}{key}.")

    config = OmegaConf.to_container(compose(overrides))
    del config["hydra"]
    return set(leaves(config))


def settings_keys():
    """The keys under `arena`, also those that a config adds with a `+`."""
    from pydantic import TypeAdapter

    from verl_arena.settings.arena import ArenaSettings

    schema = TypeAdapter(ArenaSettings).json_schema()
    sections = [schema, *schema["$defs"].values()]
    return sorted(f"{section['title']}.{key}" for section in sections for key in section["properties"])


def make_targets():
    return re.search(r"^\.PHONY:(.*)", (ROOT / "Makefile").read_text(), re.MULTILINE)[1].split()


def _public_names():
    modules = [importlib.import_module(f"verl_arena{suffix}") for suffix in EXPORTING]
    return [
        *(f"{module.__name__}.{name}" for module in modules for name in module.__all__),
        *(f"verl_arena.reward_fns.{name}.compute_score" for name in REWARDS),
        "verl_arena.team.Role",
        "verl_arena.tools.testing.rehearse",
    ]


def _imported_by_recipes():
    """A user who has copied a shipped recipe imports these."""
    sources = [path.read_text() for path in (ROOT / "recipes").rglob("*.py")]
    imports = [node for text in sources for node in ast.walk(ast.parse(text)) if isinstance(node, ast.ImportFrom)]
    ours = [node for node in imports if node.module.startswith("verl_arena")]
    return sorted({f"{node.module}.{alias.name}" for node in ours for alias in node.names})


def _describe():
    objects = {name: locate(name) for name in _public_names()}
    # The trainer makes these, so only their methods and fields are public.
    given = {f"verl_arena.{name}" for name in ("Play", "Team", "team.Role")}
    del objects["verl_arena.ArenaError"]
    recipes = sorted(path.stem for path in (ROOT / "configs/recipe").glob("*.yaml"))
    modes = (("cpu", "demo"), ("gpu", "paper"))
    return {
        "calls": {name: parameters(found) for name, found in objects.items() if name not in given},
        "classes": {name: members(found) for name, found in objects.items() if inspect.isclass(found)},
        "imports": [*_imported_by_recipes(), "verl_arena.ArenaError"],
        "verbs": {verb: arguments(verb) for verb in VERBS},
        "configs": {" ".join((r, *mode)): " ".join(config_keys(r, *mode)) for r in recipes for mode in modes},
        "settings": settings_keys(),
        "make": make_targets(),
    }


if __name__ == "__main__":
    with (HERE / metadata.version("verl-arena") / "surface.json").open("x") as file:
        json.dump(_describe(), file, indent=1)
