"""The names that a release's user docs show: imports, signatures, config keys, commands, options and metrics.

    .venv/bin/python -m tests.release.surface RELEASE

writes `RELEASE/surface.json` from the docs and the code of the checkout that it runs in.
"""

import contextlib
import importlib
import inspect
import io
import json
import re
import shlex
import sys
from fnmatch import fnmatchcase
from pathlib import Path

from omegaconf import OmegaConf

from verl_arena.hydra_config.compose import compose
from verl_arena.tools.main import parse

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
CONSTRUCTED = ("Course", "Grade", "IllegalMove", "Outcome", "Problem", "Tool", "Turn")
"""The classes whose instances a user's code makes. It is handed those of the others."""


def locate(dotted):
    module, _, name = dotted.rpartition(".")
    return getattr(importlib.import_module(module), name)


def parameters(function):
    """Return each parameter as [name, kind, default]. A default is its `repr`, or None where there is none."""
    found = []
    for parameter in inspect.signature(function).parameters.values():
        default = None if parameter.default is parameter.empty else repr(parameter.default)
        # The `repr` of an object shows its fields, and those may be added to.
        found.append([parameter.name, parameter.kind.name, default and re.sub(r"^(\w+)\(.+\)$", r"\1(...)", default)])
    return found


def constructor(kind):
    """Return a class's parameters. The docs show no field's default, so only its presence is told."""
    return [[name, how, default and "..."] for name, how, default in parameters(kind)]


def members(kind):
    """Return a class's attributes, each with its parameters if it is a method."""
    found = {name: None for base in kind.__mro__ for name in inspect.get_annotations(base)}
    for name, member in inspect.getmembers(kind):
        found[name] = parameters(member) if inspect.isfunction(member) else None
    return found


def options(subcommand):
    """Return the options in a subcommand's usage, each with the number of its values."""
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
        parse([subcommand, "--help"])
    usage = " ".join(printed.getvalue().partition("\n\n")[0].split())
    return {flag: len(values.split()) for flag, values in re.findall(r"(--[\w-]+)((?: [A-Z{][^\s\]]*)*)", usage)}


def parses(command):
    """Tell whether `verl-arena` takes the arguments of a command line. Nothing is run."""
    with contextlib.redirect_stderr(io.StringIO()), contextlib.suppress(SystemExit):
        parse(shlex.split(command, comments=True)[1:])
        return True
    return False


def composed_keys(overrides):
    """Return the keys under `arena` that a config has, and that can therefore be overridden without a `+`."""

    def keys(node, prefix):
        for key, value in node.items():
            yield f"{prefix}.{key}"
            if isinstance(value, dict):
                yield from keys(value, f"{prefix}.{key}")

    return set(keys(OmegaConf.to_container(compose(overrides.split()).arena), "arena"))


def listed_keys(page):
    """Return the default of each key on the reference page of the keys. A recipe's own begin with `RECIPE: `."""
    found = {}
    for section, recipe, lines in re.findall(r"^## `(\S+)`(?: of `(\w+)`)?\n\n((?:- .*\n)+)", page, re.MULTILINE):
        owner = f"{recipe}: " if recipe else ""
        for key, default in re.findall(
            r"^- \*\*`(\w+)`\*\* \((?:keys below|`.*?`)(?:, default `(.*?)`)?\)", lines, re.M
        ):
            found[f"{owner}{section}.{key}"] = default
    return found


def listed_metrics(page):
    return re.findall(r"^- `(\S+)`:", page, re.MULTILINE)


def make_targets():
    makefile = (ROOT / "Makefile").read_text().replace("\\\n", " ")
    return " ".join(re.findall(r"^\.PHONY:(.*)", makefile, re.MULTILINE)).split()


def _page(name):
    return (ROOT / "docs" / name).read_text()


def _python_names():
    table = _page("architecture.md").partition("## The public API")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| `(verl_arena\S*)` \|(.*)", table, re.MULTILINE)
    return [f"{module}.{name}" for module, cell in rows for name in re.findall(r"`(\w+)`", cell)]


def _classes():
    found = {}
    for name, section in re.findall(r"^## `(\w+)`$(.*?)(?=^## |\Z)", _page("reference/api.md"), re.M | re.DOTALL):
        shown = re.findall(r"^(?:- `|### `\w+\.)(\w+)", section, re.MULTILINE)
        if shown:
            attributes = members(locate(f"verl_arena.{name}"))
            found[f"verl_arena.{name}"] = {member: attributes[member] for member in shown}
    return found


def _configs(docs, listed):
    """Return the documented keys of each recipe, and of each choice of recipe, hardware and scale in an example."""
    recipes = [path.stem for path in (ROOT / "configs/recipe").glob("*.yaml") if re.search(rf"\b{path.stem}\b", docs)]
    choices = {f"+recipe={recipe} hardware=cpu" for recipe in recipes}
    for recipe, rest in re.findall(r"\+recipe=(\w+)([^`|\n]*)", docs):
        groups = {"hardware": "cpu"} | dict(re.findall(r" (hardware|scale)=(\w+)", rest))
        if recipe in recipes and "testbed" not in groups.values():
            choices.add(" ".join([f"+recipe={recipe}", *(f"{group}={name}" for group, name in groups.items())]))
    patterns = {key.split()[-1] for key in listed} | set(re.findall(r"\barena(?:\.\w+)+", docs))
    patterns = {pattern.replace("NAME", "*") for pattern in patterns}

    def is_shown(key):
        return any(fnmatchcase(key, shown) and key.count(".") == shown.count(".") for shown in patterns)

    return {choice: " ".join(sorted(filter(is_shown, composed_keys(choice)))) for choice in sorted(choices)}


def _describe():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("recipes/*/README.md")]
    docs = "\n".join(page.read_text() for page in pages).replace("\\\n", " ")
    names = _python_names()
    keys = listed_keys(_page("reference/keys.md"))
    table = _page("commands.md").partition("\n## ")[0]
    subcommands = re.findall(r"(?:^\| \[?|, )`([a-z]+)[ `]", table, re.MULTILINE)
    flags = set(re.findall(r"--[\w-]+", docs))
    examples = re.findall(r"^verl-arena .*|(?<=`)verl-arena [^`\n]*(?=`)", docs, re.MULTILINE)
    return {
        "imports": names,
        "functions": {name: parameters(locate(name)) for name in names if inspect.isfunction(locate(name))},
        "constructors": {f"verl_arena.{name}": constructor(locate(f"verl_arena.{name}")) for name in CONSTRUCTED},
        "classes": _classes(),
        "keys": keys,
        "configs": _configs(docs, keys),
        "options": {name: {flag: n for flag, n in options(name).items() if flag in flags} for name in subcommands},
        "commands": sorted({example.partition(" #")[0].strip() for example in examples if parses(example)}),
        "make": sorted(set(re.findall(r"\bmake ([\w-]+)", docs)) & set(make_targets())),
        "metrics": listed_metrics(_page("reference/metrics.md")),
    }


if __name__ == "__main__":
    text = json.dumps(_describe(), indent=1, ensure_ascii=False)
    # A parameter gets one line.
    text = re.sub(r'\[\n +("\w+"),\n +("[A-Z_]+"),\n +(.*)\n +]', r"[\1, \2, \3]", text)
    (HERE / sys.argv[1]).mkdir(exist_ok=True)
    with (HERE / sys.argv[1] / "surface.json").open("x") as file:
        file.write(text + "\n")
