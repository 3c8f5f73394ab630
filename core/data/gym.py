"""Problems from reasoning-gym's generators: `gym:NAME`, or `gym:NAME?KEY=VALUE&KEY=VALUE` with their options."""

import contextlib
import io
import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl

import yaml

from verl_arena.data.table import check_length
from verl_arena.errors import ArenaError, explained
from verl_arena.types.problem import Problem
from verl_arena.utils.validation import suggest

PREFIX = "gym:"
SOURCE = "reasoning_gym"
"""The built-in reward of this name calls each task's own scorer."""
SYMBOLIC = ("intermediate_integration", "polynomial_multiplication", "simple_integration")
"""Their scorers run a model's answer as code, and no simple filter lets only the right ones through."""
REFUSED = {
    **dict.fromkeys(SYMBOLIC, "its scorer runs the answer as code"),
    "composite": "list its tasks in data.train_files",
    "propositional_logic": "its scorer gives full marks for copying a premise",
}
"""The tasks that cannot be trained on, and why."""

_BOARD_TASKS = ("arc_agi", "rearc")
_USUAL = {"size": 2000, "seed": 0}


def generator(name: str, options: dict[str, Any]) -> Any:
    try:
        from reasoning_gym.factory import DATASETS, create_dataset
    except ImportError as error:
        raise ArenaError(
            f"{PREFIX}{name} needs reasoning-gym ({error}). Run: pip install 'verl-arena[reasoning-gym]'"
        ) from None
    if name not in DATASETS:
        raise ArenaError(f"reasoning-gym has no task {name!r}.{suggest(name, DATASETS)}")
    if name in REFUSED:
        raise ArenaError(f"{PREFIX}{name} is not supported: {REFUSED[name]}.")
    with explained(PREFIX + name):
        return create_dataset(name, **options)


def read_gym(spec: str) -> list[Problem]:
    name, _, query = spec.removeprefix(PREFIX).partition("?")
    with explained(f"{spec}: write the options as ?KEY=VALUE&KEY=VALUE"):
        written = parse_qsl(query, keep_blank_values=True, strict_parsing=bool(query))
        options = _USUAL | {key: yaml.safe_load(value) for key, value in written}
        check_length(spec, int(options["size"]))
    # Some generators print their progress.
    with contextlib.redirect_stdout(io.StringIO()):
        return [_problem(name, options, entry) for entry in generator(name, options)]


def scorer_entry(gold: Any, extra: Mapping[str, Any]) -> dict[str, Any]:
    """Rebuild the entry that a task's scorer expects from a problem's gold and `extra`."""
    metadata = dict(extra["metadata"])
    if extra["task"] in _BOARD_TASKS:
        # Their scorers compare tuples, which JSON has made into lists.
        metadata["output"] = tuple(map(tuple, metadata["output"]))
    return {"question": extra["question"], "answer": gold, "metadata": metadata}


def _problem(name: str, options: dict[str, Any], entry: dict[str, Any]) -> Problem:
    # As the run folder will hold it, so that a scorer sees the same in every process.
    metadata = json.loads(json.dumps(entry["metadata"], default=_plain))
    extra = {"task": name, "options": options, "question": entry["question"], "metadata": metadata}
    return Problem(entry["question"], entry["answer"], source=SOURCE, extra=extra)


def _plain(value: Any) -> Any:
    if isinstance(value, set):
        return sorted(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)
