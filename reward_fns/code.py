"""The code reward: the answer's last Python program must pass every stdin/stdout test.

verl may load this file by its path, once for each caller, so it keeps no state and imports by absolute name.
"""

import json
import re
import textwrap
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from verl_arena.errors import ArenaError
from verl_arena.reward_fns.sandbox.options import WHERE, Options, parse_options
from verl_arena.reward_fns.sandbox.run import run_program
from verl_arena.text.reasoning import after_reasoning

_OPENING = re.compile(r"```[ \t]*(?:python|py)3?[ \t]*\r?\n", re.IGNORECASE)
_CLOSING = re.compile(r"(?<!`)`{3,}[ \t\r]*$", re.MULTILINE)


def compute_score(
    data_source: str, solution_str: str, ground_truth: Any, extra_info: Any = None, **options: Any
) -> dict[str, float]:
    """Testing stops at the first failure, so `passed` is the share of tests that came before it.

    The options are the fields of `sandbox.options.Options`.
    """
    settings = parse_options(options)
    tests = read_tests(ground_truth)
    program = find_program(solution_str)
    passed, timed_out = (0, False) if program is None else _run_tests(program, tests, settings)
    solved = float(passed == len(tests))
    return {
        "score": solved,
        "acc": solved,
        "format": float(program is not None),
        "passed": passed / len(tests),
        "timeout": float(timed_out),
    }


def check(**options: Any) -> None:
    """Raise ArenaError unless a right program passes under these options."""
    settings = parse_options(options)
    patient = replace(settings, timeout=max(settings.timeout, Options.timeout))
    if _run_tests("import collections, math\nprint(math.isqrt(int(input())))", [("49\n", "7")], patient)[0] != 1:
        raise ArenaError(f"A right program failed in the code reward's sandbox. Check the limits in {WHERE}.")


def find_program(text: str) -> str | None:
    """The last Python block after the reasoning. One left open is a cut-off answer, so no earlier block stands in."""
    pieces = _OPENING.split(after_reasoning(text) or "")
    closing = _CLOSING.search(pieces[-1]) if len(pieces) > 1 else None
    program = textwrap.dedent(pieces[-1][: closing.start()]) if closing else ""
    return program if program.strip() else None


def read_tests(gold: Any) -> list[tuple[str, str]]:
    """(input, expected output) pairs."""
    try:
        tests = json.loads(gold) if isinstance(gold, str) else gold
    except ValueError:
        raise _bad_gold(gold, "it is not JSON") from None
    if not isinstance(tests, Mapping):
        raise _bad_gold(gold, "it is not an object")
    if tests.get("fn_name"):
        raise _bad_gold(gold, "its tests call a function (fn_name), and only stdin/stdout tests are supported")
    # Parquet gives every row the keys of all rows, with None for those it lacked.
    plural = "" if tests.get("inputs") is None else "s"
    inputs, outputs = (_texts(tests.get(side + plural)) for side in ("input", "output"))
    if inputs is None or outputs is None:
        raise _bad_gold(gold, "its inputs and outputs are not both lists of texts")
    if not inputs or len(inputs) != len(outputs):
        raise _bad_gold(gold, f"it has {len(inputs)} inputs and {len(outputs)} outputs")
    return list(zip(inputs, outputs, strict=True))


def _texts(value: Any) -> list[str] | None:
    items = value.tolist() if hasattr(value, "tolist") else value
    valid = isinstance(items, list | tuple) and all(type(item) in (str, int) for item in items)
    return [str(item) for item in items] if valid else None


def _bad_gold(gold: Any, cause: str) -> ArenaError:
    return ArenaError(
        f'The code reward needs a gold like {{"inputs": ["1 2"], "outputs": ["3"]}}, but {cause}: {gold!r:.120}'
    )


def _run_tests(program: str, tests: list[tuple[str, str]], options: Options) -> tuple[int, bool]:
    """How many tests pass before one fails, and whether that one ran out of time."""
    for index, (stdin, expected) in enumerate(tests):
        run = run_program(program, stdin, options)
        if run.stdout is None or run.stdout.split() != expected.split():
            return index, run.timed_out
    return len(tests), False
