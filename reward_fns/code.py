"""The code reward: the answer's last Python program must pass every test.

verl may load this file by its path, once for each caller, so it keeps no state and imports by absolute name.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from verl_arena.errors import ArenaError
from verl_arena.reward_fns.programs.cases import Printing, read_cases, wanted_names
from verl_arena.reward_fns.programs.find import find_program
from verl_arena.reward_fns.programs.trial import run_cases
from verl_arena.reward_fns.sandbox.options import WHERE, Options, parse_options
from verl_arena.utils.retry import AT_THE_START, waiting

EMPTY_ANSWER = "```python\npass\n```"


def compute_score(
    data_source: str, solution_str: str, ground_truth: Any, extra_info: Any = None, **options: Any
) -> dict[str, float]:
    """Testing stops at the first failure, so `passed` is the share of tests that came before it.

    The options are the fields of `sandbox.options.Options`.
    """
    settings = parse_options(options)
    cases = read_cases(ground_truth, extra_info)
    program = find_program(solution_str, wanted_names(cases))
    passed, timed_out = (0, False) if program is None else run_cases(program, cases, settings)
    solved = float(passed == len(cases))
    return {
        "score": solved,
        "acc": solved,
        "format": float(program is not None),
        "passed": passed / len(cases),
        "timeout": float(timed_out),
    }


def check(**options: Any) -> None:
    """Raise ArenaError unless a right program passes under these options."""
    settings = parse_options(options)
    patient = replace(settings, timeout=max(settings.timeout, Options.timeout))
    program = "import collections, math\nprint(math.isqrt(int(input())))"
    with waiting(AT_THE_START):
        passed, _ = run_cases(program, [Printing("49\n", "7")], patient)
    if not passed:
        raise ArenaError(f"A correct program failed in the code reward's sandbox. Check the limits in {WHERE}.")


def right_answer(gold: Any, extra_info: Any = None) -> str | None:
    """The data's own solution, if it has one."""
    solution = extra_info.get("solution") if isinstance(extra_info, Mapping) else None
    if not isinstance(solution, str) or not solution.strip():
        return None
    return solution if find_program(solution) else f"````python\n{solution}\n````"
