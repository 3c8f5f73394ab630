"""Running a program on its tests."""

import json
import secrets
from collections.abc import Sequence
from dataclasses import replace

from verl_arena.errors import ArenaError
from verl_arena.reward_fns.programs.bundle import bundle
from verl_arena.reward_fns.programs.cases import Call, Case, Printing, Script, load_json
from verl_arena.reward_fns.programs.compare import has_decimals, same_output, same_value
from verl_arena.reward_fns.sandbox.options import Options, Run
from verl_arena.reward_fns.sandbox.packages import PYTEST
from verl_arena.reward_fns.sandbox.run import confinement, run_program

_CALLING = "verl_arena.reward_fns.programs.calling"
_REFEREE = "verl_arena.reward_fns.programs.referee"


def run_cases(program: str, cases: Sequence[Case], options: Options) -> tuple[int, bool]:
    """Return how many pass before one fails, and whether that one ran out of time."""
    plans = [case.plan for case in cases if isinstance(case, Script)]
    # A program may come with tests of its own.
    if "pytest" in program or any(plan.runner == "pytest" or plan.imports_pytest for plan in plans):
        options = replace(options, packages=(*options.packages, *PYTEST))
    # In a problem of whole numbers, 3.0 is as wrong as on a contest's judge.
    about_reals = any(has_decimals(case.expected) for case in cases if not isinstance(case, Call))
    tolerance = options.tolerance if about_reals else None
    # Whether the results are wrapped in lists may be open, but it is the same for all of a problem's calls.
    wrappings = {False, True}
    for index, case in enumerate(cases):
        if isinstance(case, Printing):
            run = run_program(program, case.stdin, options)
            passed = run.stdout is not None and same_output(run.stdout, case.expected, tolerance)
        elif isinstance(case, Call):
            run = _run_call(program, case, options)
            wrappings &= _right_wrappings(run.stdout, case, options.tolerance)
            passed = bool(wrappings)
        else:
            run = _run_script(program, case, options)
            is_silent = not case.expected.strip()
            passed = run.stdout is not None and (is_silent or same_output(run.stdout, case.expected, tolerance))
        if not passed:
            return index, run.timed_out
    return len(cases), False


def _run_call(program: str, case: Call, options: Options) -> Run:
    """Return a run whose output is the JSON of what the function returned."""
    mark = secrets.token_hex(16)
    job = {"program": program, "name": case.name, "arguments": case.arguments, "mark": mark}
    run = run_program(bundle(_CALLING, job, compiled=not options.sandbox_fusion_url), "", options)
    _, marked, result = (run.stdout or "").rpartition(mark)
    return replace(run, stdout=result if marked else None)


def _right_wrappings(result: str | None, case: Call, tolerance: float) -> set[bool]:
    """Return False if the result is right as it is, and True if it is right once it is put in a list."""
    try:
        returned = load_json(result or "")
        readings = {False: returned, True: [returned]} if case.may_be_wrapped else {False: returned}
        return {wrapped for wrapped, reading in readings.items() if same_value(reading, case.expected, tolerance)}
    except (ValueError, RecursionError):
        return set()


def _run_script(program: str, case: Script, options: Options) -> Run:
    """Return a run whose output is what was printed, or None unless the tests passed."""
    mark = secrets.token_hex(16)
    secret = json.dumps({"program": program, "plan": vars(case.plan), "mark": mark})
    referee = bundle(_REFEREE, confinement(options), compiled=not options.sandbox_fusion_url)
    run = run_program(referee, case.stdin, options, secret)
    printed, marked, fault = (run.stdout or "").partition(mark)
    if fault.startswith("!"):
        place = f"on the SandboxFusion server at {options.sandbox_fusion_url}" if options.sandbox_fusion_url else "here"
        raise ArenaError(f"The code reward cannot run a script's tests apart from the program {place}: {fault[1:]}.")
    return replace(run, stdout=printed if marked else None)
