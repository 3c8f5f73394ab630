"""Testing a program with a script. This runs in the sandbox, and starts the program's process.

The script and a random mark arrive as the run's secret, after that process has split off. The mark is printed once
the tests have passed and the program has been ended, so the program can neither read the tests nor report for them.
"""

import importlib.util
import io
import json
import os
import sys
import types
from typing import Any, NoReturn

from verl_arena.reward_fns.programs.bridge import resolve
from verl_arena.reward_fns.programs.program_side import MODULE, ProgramSide
from verl_arena.reward_fns.programs.runners import mend_approx, passes_pytest, passes_unittest
from verl_arena.reward_fns.programs.tests_side import ProgramNames, TestsSide, program_module
from verl_arena.reward_fns.sandbox.apart import Child, read_secret, start_child

_ALWAYS_WATCHED = ("sys.stdin", "builtins.input", "builtins.print")


def main(confinement: dict[str, Any]) -> NoReturn:
    """Print the tests' output and the mark if they pass. If they cannot be run, print the mark, `!` and the reason."""
    child = start_child(lambda incoming, outgoing: ProgramSide(incoming, outgoing).serve(), confinement)
    job = json.loads(read_secret())
    try:
        child.require_confined()
        if job["plan"]["runner"]:
            importlib.import_module(job["plan"]["runner"])
        if job["plan"]["imports_pytest"]:
            mend_approx()
        _require_packages(job["plan"]["packages"])
    except Exception as error:
        _end(child, f"{job['mark']}!{type(error).__name__}: {error}")
    child.restart_clock()
    # The program shares the real streams.
    printed = io.BytesIO()
    sys.stdout = stdout = io.TextIOWrapper(printed, "utf-8", "replace", write_through=True)
    sys.stderr = io.TextIOWrapper(io.BytesIO(), "utf-8", "replace")
    try:
        passed = _passes(job["program"], job["plan"], child)
    except BaseException:
        passed = False
    shown = "" if stdout.closed else printed.getvalue().decode(errors="replace")
    _end(child, f"{shown}\n{job['mark']}" if passed else None)


def _require_packages(names: list[str]) -> None:
    """Fail before the program is loaded, since no program could pass tests that cannot be imported."""
    for name in names:
        if importlib.util.find_spec(name) is None:
            raise ImportError(
                f"the tests import {name}, which the sandbox lacks. A local one shows only its `packages`"
            )


def _end(child: Child, report: str | None) -> NoReturn:
    try:
        child.stop()
        with io.FileIO(1, "a", closefd=False) as raw, io.BufferedWriter(raw) as output:
            output.write((report or "").encode())
        os._exit(0 if report else 1)
    finally:
        os._exit(1)


def _passes(source: str, plan: dict[str, Any], child: Child) -> bool:
    """`plan` holds the fields of `script.Plan`."""
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    module.__file__ = "/tests.py"
    names = vars(module)
    side = TestsSide(child.pipes, names, plan, lambda: _end(child, None))
    for target in (*_ALWAYS_WATCHED, *plan["patched"]):
        side.watch(target)
    for target in plan["seeded"]:
        _seed_both(side, target)
    if plan["reads_logs"]:
        side.ask("report_logs")

    program = side.ask("load", plan["shared"], source)
    sys.modules[MODULE] = program_module(program, MODULE)
    names["__builtins__"] = inherited = ProgramNames(program)
    exec(plan["before"], names)
    replaced = plan["replaced"]
    if plan["first_call"] and all(name in names for name in plan["wanted"]):
        replaced = [*replaced, plan["first_call"]]
    for name in replaced:
        names.pop(name, None)
        inherited.pop(name, None)
    candidate = None
    if plan["has_check"]:
        # Before the script, whose own `check` could hide a function of that name.
        candidate = eval(plan["entry_point"], names) if plan["entry_point"] else side.ask("last_function")

    try:
        exec(compile(plan["code"], "tests.py", "exec"), names)
    except SystemExit as ending:
        if side.program_exited or ending.code:
            return False
    if plan["has_check"]:
        names["check"](*[candidate][: names["check"].__code__.co_argcount])
    if plan["runner"] == "pytest" and not passes_pytest(module, plan["helpers"], plan["reads_logs"]):
        return False
    if plan["runner"] == "unittest" and not passes_unittest(module, plan["functions"]):
        return False
    # Asserts that never touched the program say nothing about it.
    return side.was_used or not plan["asserts"]


def _seed_both(side: TestsSide, target: str) -> None:
    """Make a library's `seed` function seed the program's generator too."""
    seed = resolve(target)

    def seed_both(*arguments: Any, **keywords: Any) -> None:
        seed(*arguments, **keywords)
        side.ask("seed", target, arguments, tuple(keywords.items()))

    resolve(target.removesuffix(".seed")).seed = seed_both
