"""Running a script's tests with unittest or pytest. This runs in the sandbox, in the tests' process.

A run passes if some test passed, and none failed or was skipped. The imports are late because they are slow.
"""

import io
import os
import types
from collections.abc import Collection
from typing import Any

# The script is in no file. The sandbox has no file to write, not even /dev/null for a log that stays empty.
_PYTEST_FLAGS = ("--exitfirst", "--capture=no", "--assert=plain", "--noconftest", "--rootdir=/", "-oaddopts=", "/")
_LOG_FLAGS = ("--log-file=/dev/stdout", "--log-file-mode=a", "--log-file-level=1000")
_UNUSED_PLUGINS = (
    *("cacheprovider", "doctest", "faulthandler", "junitxml", "pastebin", "stepwise"),
    *("terminal", "terminalprogress", "threadexception", "unraisableexception"),
)


def passes_unittest(module: types.ModuleType, functions: Collection[str]) -> bool:
    import unittest

    suite = unittest.defaultTestLoader.loadTestsFromModule(module)
    suite.addTests(unittest.FunctionTestCase(getattr(module, name)) for name in functions)
    result = unittest.TextTestRunner(stream=io.StringIO(), failfast=True).run(suite)
    return result.wasSuccessful() and not result.skipped and result.testsRun > len(result.expectedFailures)


def mend_approx() -> None:
    """Make `approx(4)` refuse an empty array, which it accepts because no element differs."""
    import pytest

    scalar: Any = type(pytest.approx(0))
    equal = scalar.__eq__
    scalar.__eq__ = lambda self, actual: equal(self, actual) and getattr(actual, "size", None) != 0


def passes_pytest(module: types.ModuleType, helpers: Collection[str], reads_logs: bool) -> bool:
    """`helpers` are named like tests, but the script calls them itself."""
    from pathlib import Path

    import pytest

    outcomes = []

    class Script(pytest.Module):
        def _getobj(self) -> types.ModuleType:
            return module

    class Plugin:
        def pytest_collection(self, session: Any) -> bool:
            script = Script.from_parent(session, path=Path("/tests.py"))
            session.items = list(session.genitems(script))
            session.testscollected = len(session.items)
            return True

        @pytest.hookimpl(tryfirst=True)
        def pytest_pycollect_makeitem(self, collector: Any, name: str) -> list[Any] | None:
            return [] if isinstance(collector, Script) and name in helpers else None

        def pytest_collectreport(self, report: Any) -> None:
            if not report.passed:
                outcomes.append(False)

        def pytest_runtest_makereport(self, item: Any, call: Any) -> None:
            if call.excinfo and not item.get_closest_marker("xfail"):
                outcomes.append(False)

        def pytest_runtest_logreport(self, report: Any) -> None:
            if not hasattr(report, "wasxfail") and (report.when == "call" or not report.passed):
                outcomes.append(report.passed)

        @pytest.fixture
        def capfd(self, capsys: Any) -> Any:
            return capsys

    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    flags = [*_PYTEST_FLAGS, *(f"-pno:{name}" for name in _UNUSED_PLUGINS)]
    flags += _LOG_FLAGS if reads_logs else ["-pno:logging"]
    status = pytest.main(flags, plugins=[Plugin()])
    return status == pytest.ExitCode.OK and bool(outcomes) and all(outcomes)
