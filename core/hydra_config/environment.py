"""Keeping values from the environment out of the config, which verl prints, and which is saved and sent to loggers.

In a sealed config, `${oc.env:NAME}` resolves to a marker that names the variable. `revealed` puts the value back, for
the settings that rewards, workflows, recipes and tools are given.
"""

import hashlib
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from verl_arena.errors import ArenaError
from verl_arena.hydra_config.errors import config_errors
from verl_arena.hydra_config.paths import file_entries
from verl_arena.utils import secrets
from verl_arena.utils.notices import notice

RAY_VARIABLES = "ray_kwargs.ray_init.runtime_env.env_vars"

_MARKER = re.compile(r"%env:(\w+)(?:@([0-9a-f]{6}))?%")
"""The digest lets a resume and `compare` see that a setting has changed. A credential has none, so it may change."""
_FROM_ENVIRONMENT = re.compile(r"(?<!\\)\$\{\s*oc\.env:")
_SEALED = (
    "arena.credit.*",
    "arena.game.*",
    "arena.recipe.*",
    "arena.reward.by_source.*",
    "arena.reward.options.*",
    "arena.roles.*.endpoint.*",
    "arena.roles.*.reward.*",
    "arena.tools.*",
    "arena.workflow.*",
    f"{RAY_VARIABLES}.*",
)
_READ_AS_THEY_STAND = (
    "actor_rollout_ref",
    "algorithm",
    "arena",
    "critic",
    "data",
    "global_profiler",
    "ray_kwargs",
    "trainer",
    "transfer_queue",
)
"""But for the `_SEALED` keys, these sections must hold the values themselves. Any other section is sealed."""
_NEVER_RESOLVED_HERE = ("hydra", "trainer.v1.trainer_mode")
_noticed: set[str] = set()
_written_out: set[str] = set()


class _Leaf(NamedTuple):
    node: Any
    key: Any
    name: str
    """The dotted key."""
    text: str
    """As it was written, with its interpolations."""


@config_errors()
def seal(config: DictConfig) -> None:
    """Replace, in place, each text that comes from the environment. Refuse a credential where verl needs the value."""
    leaves = list(_leaves(config))
    for leaf in filter(_is_typed_credential, leaves):
        _move_to_environment(leaf)
    if not any(_in_sealed_form(leaf.text) != leaf.text for leaf in leaves):
        return

    files = {(id(node), key) for node, key in file_entries(config) if not _is_option(node, key)}
    kept_open = []
    for leaf in leaves:
        if not _is_sealable(leaf.name) or (id(leaf.node), leaf.key) in files or not _seal(leaf):
            kept_open.append(leaf)
    interpolated = [leaf for leaf in kept_open if "${" in leaf.text]
    # Those that follow another open leaf go last. They then need no change, and go on following it.
    for leaf in sorted(interpolated, key=lambda leaf: any(other.name in leaf.text for other in interpolated)):
        _keep_open(leaf)


def marker_for(name: str, default: Sequence[Any], key: str) -> str | None:
    """Resolve `${arena.env:NAME}` or `${arena.env:NAME,DEFAULT}` under a key, as `oc.env` would but for the value."""
    if name not in os.environ:
        if default:
            return None if default[0] is None else str(default[0])
        return f"%env:{name}%"
    if _is_credential(name, key):
        return f"%env:{name}%"
    return f"%env:{name}@{_digest(os.environ[name])}%"


def revealed(value: Any, key: str) -> Any:
    """Return plain values from a sealed config with the environment's in place. `key` is theirs, for errors."""
    if isinstance(value, dict):
        return {name: revealed(inner, f"{key}.{name}") for name, inner in value.items()}
    if isinstance(value, list):
        return [revealed(inner, key) for inner in value]
    if isinstance(value, str):
        return _MARKER.sub(lambda marker: _value_of(marker, key), value)
    return value


def is_sealed(value: Any) -> bool:
    """Tell whether a resolved value holds a marker."""
    return bool(_MARKER.search(str(value)))


def variables_from_command_line() -> dict[str, str]:
    """Return the variables that stand for values which were written out. A cluster's nodes cannot have them."""
    return {name: os.environ[name] for name in _written_out if name in os.environ}


def _value_of(marker: re.Match[str], key: str) -> str:
    name, digest = marker.groups()
    if name not in os.environ:
        raise ArenaError(
            f"{key} comes from the environment variable {name}, which is not set. "
            "A run does not store the value. Set the variable, on every node of a cluster, or override the key."
        )
    value = os.environ[name]
    if digest is None:
        secrets.remember(value)
    elif digest != _digest(value) and name not in _noticed:
        _noticed.add(name)
        notice(f"{key} comes from the environment variable {name}, which had another value in the run.")
    secrets.remember_settings({value: f"%env:{name}%"})
    return value


def _seal(leaf: _Leaf) -> bool:
    """Return whether the leaf could be sealed, which it cannot if a resolver makes something else of the text."""
    sealed_form = _in_sealed_form(leaf.text)
    try:
        value = leaf.node[leaf.key]
    except OmegaConfBaseException:
        # A variable that is not set is reported where its value is needed.
        leaf.node[leaf.key] = sealed_form
        return True
    if sealed_form == leaf.text:
        return True
    leaf.node[leaf.key] = sealed_form
    with suppress(OmegaConfBaseException):
        if revealed(leaf.node[leaf.key], leaf.name) == revealed(value, leaf.name):
            _written_out.update(_credentials_in(leaf.text))
            return True
    leaf.node[leaf.key] = leaf.text
    return False


def _keep_open(leaf: _Leaf) -> None:
    """Have the leaf resolve to its real value, although it may refer to a sealed one."""
    names = re.findall(r"oc\.env:\s*['\"]?(\w+)", leaf.text)
    value = None
    with suppress(OmegaConfBaseException):
        value = leaf.node[leaf.key]
    if isinstance(value, str) and is_sealed(value):
        names += [name for name, _ in _MARKER.findall(value)]
        leaf.node[leaf.key] = revealed(value, leaf.name).replace("${", "\\${")
    for name in names:
        if name in os.environ and _is_credential(name):
            raise ArenaError(
                f"{leaf.name} comes from {name}, which looks like a credential, and verl would print and log it "
                "there. Let the code that needs it read the variable. If it is not a credential, use another variable."
            )


def _in_sealed_form(text: str) -> str:
    for name in _credentials_in(text):
        text = text.replace(os.environ[name], f"${{oc.env:{name}}}")
    return _FROM_ENVIRONMENT.sub("${arena.env:", text)


def _credentials_in(text: str) -> list[str]:
    """Return the variables whose values are in the text, as when the shell has expanded one. The longest goes first."""
    names = [name for name, value in secrets.credentials_in_environment().items() if value in text]
    return sorted(names, key=lambda name: (-len(os.environ[name]), name))


def _is_typed_credential(leaf: _Leaf) -> bool:
    is_literal = "${" not in leaf.text and not is_sealed(leaf.text) and not _credentials_in(leaf.text)
    is_credential = secrets.names_credential(str(leaf.key)) and secrets.looks_random(leaf.text)
    return is_literal and is_credential and _is_sealable(leaf.name)


def _move_to_environment(leaf: _Leaf) -> None:
    # The arms of a study may each have a key of their own.
    names = (f"VERL_ARENA_{number}_SECRET" for number in itertools.count(1))
    os.environ[next(name for name in names if name not in os.environ)] = leaf.text


def _is_option(node: Any, key: Any) -> bool:
    """Tell whether the entry is a word of a tool's command that only looks like a path, as a token with dots does."""
    return node._key() == "command" and not os.path.exists(node[key])


def _is_sealable(name: str) -> bool:
    if name == f"{RAY_VARIABLES}.HOME":
        # A run on one machine sets this one itself.
        return False
    return name.partition(".")[0] not in _READ_AS_THEY_STAND or any(fnmatchcase(name, key) for key in _SEALED)


def _is_credential(variable: str, key: str = "") -> bool:
    """Tell by the variable's name and value, by a password in its URL, or by the config key that it is given to."""
    value = os.environ[variable]
    by_value = variable in secrets.credentials_in_environment() or secrets.holds_credential(value)
    return by_value or secrets.names_credential(key)


def _digest(value: str) -> str:
    return hashlib.sha256(os.fsencode(value)).hexdigest()[:6]


def _leaves(node: DictConfig | ListConfig, section: str = "") -> Iterator[_Leaf]:
    written: Any = OmegaConf.to_container(node)
    for key, value in written.items() if isinstance(written, dict) else enumerate(written):
        name = f"{section}{key}"
        if name in _NEVER_RESOLVED_HERE:
            continue
        if isinstance(value, dict | list):
            yield from _leaves(node[key], f"{name}.")
        elif isinstance(value, str):
            yield _Leaf(node, key, name, value)
