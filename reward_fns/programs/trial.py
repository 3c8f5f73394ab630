"""Running a program on its tests."""

import base64
import pickle
import secrets
from collections.abc import Sequence
from pathlib import Path

from verl_arena.reward_fns.programs.cases import Call, Case, Printing, Script, load_json
from verl_arena.reward_fns.programs.compare import has_decimals, same_output, same_value
from verl_arena.reward_fns.sandbox.options import Options
from verl_arena.reward_fns.sandbox.run import run_program

_HARNESS = Path(__file__).with_name("harness.py").read_text()


def run_cases(program: str, cases: Sequence[Case], options: Options) -> tuple[int, bool]:
    """How many pass before one fails, and whether that one ran out of time."""
    # In a problem of whole numbers, 3.0 is as wrong as on a contest's judge.
    about_reals = any(has_decimals(case.expected) for case in cases if not isinstance(case, Call))
    tolerance = options.tolerance if about_reals else None
    for index, case in enumerate(cases):
        if isinstance(case, Printing):
            run = run_program(program, case.stdin, options)
            passed = run.stdout is not None and same_output(run.stdout, case.expected, tolerance)
        else:
            mark = secrets.token_hex(16)
            stdin = case.stdin if isinstance(case, Script) else ""
            run = run_program(_in_harness(mark, program, case), stdin, options)
            printed, marked, result = (run.stdout or "").rpartition(mark)
            if isinstance(case, Call):
                passed = bool(marked) and _returned_right(result, case, options.tolerance)
            else:
                passed = bool(marked) and (not case.expected.strip() or same_output(printed, case.expected, tolerance))
        if not passed:
            return index, run.timed_out
    return len(cases), False


def _in_harness(mark: str, program: str, case: Call | Script) -> str:
    """The expected result stays outside, where the program cannot read it."""
    shown = {name: value for name, value in vars(case).items() if name != "expected"}
    packed = base64.b64encode(pickle.dumps((mark, program, shown), protocol=4)).decode()
    return f"{_HARNESS}\nmain({packed!r})\n"


def _returned_right(result: str, case: Call, tolerance: float) -> bool:
    try:
        returned = load_json(result)
        readings = [returned, [returned]] if case.may_be_wrapped else [returned]
        return any(same_value(reading, case.expected, tolerance) for reading in readings)
    except (ValueError, RecursionError):
        return False
