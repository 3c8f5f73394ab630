"""Running a script's tests with unittest or pytest. This runs in the sandbox, in the tests' process.

Each returns whether some test passed, and none failed or was skipped. The imports are late because they are slow.
"""

import io
import os
import types
from collections.abc import Collection
from typing import Any

# The script is in no file. The sandbox has no files to write, and the log handler would open /dev/null.
_PYTEST_FLAGS = ("--exitfirst", "--capture=no", "--assert=plain", "--noconftest", "--rootdir=/", "-oaddopts=", "/")
_UNUSED_PLUGINS = (
    *("cacheprovider", "debugging", "doctest", "faulthandler", "junitxml", "logging", "pastebin", "stepwise"),
    *("terminal", "terminalprogress", "threadexception", "unraisableexception"),
)


def passes_unittest(module: types.ModuleType, functions: Collection[str]) -> bool:
    import unittest

    suite = unittest.defaultTestLoader.loadTestsFromModule(module)
    suite.addTests(unittest.FunctionTestCase(getattr(module, name)) for name in functions)
    result = unittest.TextTestRunner(stream=io.StringIO(), failfast=True).run(suite)
    return result.wasSuccessful() and not result.skipped and result.testsRun > len(result.expectedFailures)


def passes_pytest(module: types.ModuleType, helpers: Collection[str]) -> bool:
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
    status = pytest.main(flags, plugins=[Plugin()])
    return status == pytest.ExitCode.OK and bool(outcomes) and all(outcomes)
