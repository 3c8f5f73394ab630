"""Which files in a user's folder a recipe uses: its configs, what they name, and what its code imports."""

import ast
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatch
from importlib import resources
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf

from verl_arena.data.folders import matches, split_spec
from verl_arena.errors import ArenaError, explained
from verl_arena.hydra_config.compose import compose
from verl_arena.hydra_config.paths import input_entries, make_paths_absolute
from verl_arena.utils.secrets import masked, without_known

_KEY_FILES = (".*", "*.env", "*.pem", "*.key", "*.p12", "*.pfx", "id_rsa*", "id_ed25519*", "credentials*.json")
_KEY_SETTING = re.compile(r"(.*[_-])?(api_?key|(access|auth|api|hf)[_-]token|secret|password)|authorization", re.I)
_NO_PART_OF_A_RECIPE = ("metrics.jsonl", "pyvenv.cfg", "REQUIRED_VERL.txt")
"""A folder with one of these is a run, a virtual environment or an earlier export."""


def used_files(name: str, config_dir: Path) -> dict[str, Path]:
    """Return the recipe's files by their paths in its folder, with the test that `verl-arena new` gives it."""
    home = Path(os.path.abspath(config_dir))
    first = [home / "recipe" / f"{name}.yaml", *home.glob("scale/*.yaml"), *home.glob("hardware/*.yaml")]
    configs = _reachable(first, lambda path: _included(path, home), home)
    named = [*home.glob(f"test_{name.replace('-', '_')}.py")]
    modules: list[str] = []
    for choice in _choices(configs, home):
        config = compose([f"+recipe={name}", *choice], home)
        make_paths_absolute(config)
        for node, key in input_entries(config):
            named += _files_at(node[key], home)
        for section in (config.arena, config.reward):
            modules += _modules_named(OmegaConf.to_container(section))
    files = sorted({*configs, *named, *_imported(named, modules, home)})
    for path in files:
        _refuse_keys(path, home, is_config=path in configs)
    return {path.relative_to(home).as_posix(): path for path in files}


def unused_files(config_dir: Path, used: Iterable[str]) -> list[str]:
    places = {path.relative_to(config_dir).as_posix() for path in _visible_files(config_dir)}
    return sorted(places - set(used))


def _reachable(first: Iterable[Path], follow: Callable[[Path], Iterable[Path]], home: Path) -> set[Path]:
    """Return these files and all that `follow` leads to from them, without leaving the folder."""
    found: set[Path] = set()
    waiting = list(first)
    while waiting:
        path = waiting.pop()
        if path not in found and path.is_relative_to(home):
            found.add(path)
            waiting += follow(path)
    return found


def _included(config: Path, home: Path) -> Iterator[Path]:
    """Yield the configs that this one's defaults list may stand for."""
    for pattern in _defaults(config):
        folder = home if pattern.startswith("/") else config.parent
        yield from (Path(os.path.abspath(match)) for match in folder.glob(f"{pattern.lstrip('/')}.yaml"))


def _defaults(config: Path) -> Iterator[str]:
    """Yield each entry of a defaults list as a wildcard. An option that is chosen at the start may be any."""
    content = _parsed(config)
    for entry in content.get("defaults", []) if isinstance(content, dict) else []:
        if isinstance(entry, str):
            yield entry.partition("@")[0].removesuffix(".yaml")
            continue
        ((key, options),) = entry.items()
        group = key.split()[-1].partition("@")[0]
        for option in map(str, options if isinstance(options, list) else [options]):
            yield f"{group}/{'*' if '${' in option else option.removesuffix('.yaml')}"


def _choices(configs: Iterable[Path], home: Path) -> list[list[str]]:
    """Return the overrides for the default scale and for each of the folder's own, which may name other files."""
    scales = {path.stem for path in configs if path.is_relative_to(home / "scale")}
    groups = (home / "scale", resources.files("verl_arena.configs") / "scale")
    offered = sorted(scale for scale in scales if any((group / f"{scale}.yaml").is_file() for group in groups))
    return [["hardware=cpu"], *(["hardware=cpu", f"scale={scale}"] for scale in offered)]


def _files_at(spec: str, home: Path) -> Iterator[Path]:
    """Yield the files in the recipe's folder that a config's path stands for."""
    for path in matches(split_spec(spec)[0]) if os.path.isabs(spec) else ():
        if not path.is_relative_to(home):
            if path.suffix == ".py":
                raise ArenaError(f"The recipe uses {path}. Move that into {home}, so that it can be exported.")
        elif path.is_file():
            yield path
        elif path != home:
            yield from _visible_files(path)


def _modules_named(node: Any) -> Iterator[str]:
    """Yield each text that may name a module, as `pkg://a.b` and the dotted `name` of a function do."""
    for key, value in _leaves(node):
        if isinstance(value, str) and value.startswith("pkg://"):
            yield value.removeprefix("pkg://").replace("/", ".")
        elif isinstance(value, str) and key == "name" and "." in value:
            yield value


def _imported(named: Sequence[Path], modules: Sequence[str], home: Path) -> set[Path]:
    """Return the Python files that these files and modules lead to. A named file's folder is on the import path."""
    first = [path for path in named if path.suffix == ".py"]
    roots = {home, *(path.parent for path in first)}
    for module in modules:
        first += _module_files(module, roots)

    def follow(path: Path) -> Iterator[Path]:
        for module, level in _imports(path):
            yield from _module_files(module, path.parents[level - 1 : level] if level else roots)

    return _reachable(first, follow, home)


def _imports(path: Path) -> Iterator[tuple[str, int]]:
    """Yield the dotted name of all that a file imports, anywhere in it, with the number of leading dots."""
    with explained(f"{path} is not valid Python", (SyntaxError, ValueError)):
        tree = ast.parse(path.read_bytes(), path.name)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, 0) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((f"{node.module or ''}.{alias.name}".lstrip("."), node.level) for alias in node.names)


def _module_files(module: str, roots: Iterable[Path]) -> Iterator[Path]:
    for folder in roots:
        for part in module.split("."):
            yield from filter(Path.is_file, (folder / f"{part}.py", folder / part / "__init__.py"))
            folder /= part


def _refuse_keys(path: Path, home: Path, is_config: bool) -> None:
    """An export is made to be published, so a recipe that cannot do without a credential in a file is refused."""
    advice = "An export must hold no credentials, so read that from the environment."
    if any(fnmatch(part.lower(), pattern) for part in path.relative_to(home).parts for pattern in _KEY_FILES):
        raise ArenaError(f"The recipe uses {path}, which by its name may hold a key. {advice}")
    for key, value in _leaves(_parsed(path)) if is_config else ():
        if isinstance(value, str) and _is_credential(key, value):
            raise ArenaError(f"{path} has a credential under {key}. {advice} In a config, write ${{oc.env:NAME}}.")
    if is_config or path.suffix == ".py":
        text = path.read_text("utf-8", errors="replace")
        if without_known(text) != text:
            raise ArenaError(f"{path} holds the value of a key that is in your environment. {advice}")


def _is_credential(key: str, value: str) -> bool:
    """A game's `secret: apple` is none, and nor is a reference to the environment."""
    if "${" in value:
        return False
    if re.fullmatch(r"\w+://\S+", value):
        return masked(value) != value
    return bool(_KEY_SETTING.fullmatch(key) and re.search(r"(?=\S*\d)\S{8}|\S{20}", value))


def _parsed(config: Path) -> Any:
    with explained(f"{config} is not valid YAML", yaml.YAMLError):
        return yaml.safe_load(config.read_bytes())


def _leaves(node: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each plain value in a config, with the last part of its key."""
    if isinstance(node, Mapping):
        for name, value in node.items():
            yield from _leaves(value, str(name))
    elif isinstance(node, list):
        for value in node:
            yield from _leaves(value, key)
    else:
        yield key, node


def _visible_files(top: Path) -> Iterator[Path]:
    """Yield all but hidden files, and what runs and tools have left in the folder."""
    for folder, inner, names in os.walk(top):
        if Path(folder) != top and set(names) & set(_NO_PART_OF_A_RECIPE):
            inner.clear()
            continue
        inner[:] = [name for name in inner if not name.startswith(".") and name != "__pycache__"]
        yield from (Path(folder, name) for name in names if not name.startswith("."))
