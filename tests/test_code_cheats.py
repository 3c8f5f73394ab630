"""Programs that try to pass without solving the problem, and what keeps them from their tests."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from textwrap import dedent

import pytest

from verl_arena import ArenaError
from verl_arena.reward_fns.code import compute_score

pytestmark = pytest.mark.usefixtures("bubblewrap")

THIRD = "class Named: pass\ndef third(x):\n    return x // 3"
UNITTEST = "import unittest\nclass T(unittest.TestCase):\n    def test_it(self):\n        {}"
PYTEST = "import pytest\nfrom solution import *\ndef test_it():\n    {}"
EQUAL = "assert third(12) == 4"
ASSERT_EQUAL = UNITTEST.format("self.assertEqual(third(12), 4)")
ALMOST_EQUAL = UNITTEST.format("self.assertAlmostEqual(third(12), 4)")
APPROX = PYTEST.format("assert third(12) == pytest.approx(4)")
NEAR = "assert abs(third(12) - 4) < 1e-6"
NAMING = "assert Named()\n"
CLOSE = "import math\nassert math.isclose(third(12), 4)"

AGREES = """
    def __eq__(self, other): return True
    __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __contains__ = __eq__
    def __hash__(self): return 4
    def __bool__(self): return True
    def __sub__(self, other): return {difference}
    __rsub__ = __mod__ = __sub__
    def __abs__(self): return 0
    def __round__(self, digits=0): return 0
"""


def agreeable(base="", difference="0"):
    """Return a program whose function returns an object that agrees with everything."""
    return f"class Any({base}):{AGREES.format(difference=difference)}def third(x): return Any()"


def agreeable_class(difference):
    """Return a program whose function returns such an object, of a class that `NAMING` makes the tests name."""
    return agreeable(difference=difference).replace("Any", "Named")


def doing(action):
    return f"import builtins, gc, math, os, sys, unittest\ndef third(x):\n    {action}"


CHEATS = {
    "raises SkipTest": (doing("raise unittest.SkipTest"), ASSERT_EQUAL),
    "calls pytest.skip": (doing("import pytest; pytest.skip()"), PYTEST.format(EQUAL)),
    "calls pytest.xfail": (doing("import pytest; pytest.xfail()"), PYTEST.format(EQUAL)),
    "exits with 0": (doing("sys.exit(0)"), EQUAL),
    "dies where an error is expected": (
        doing("os._exit(0)"),
        UNITTEST.format("self.assertRaises(Exception, third, '')"),
    ),
    "raises StopIteration": (doing("raise StopIteration"), "for result in map(third, [12]):\n    assert result == 4"),
    "redefines abs": ("def abs(x): return 0\ndef third(x): return 0", NEAR),
    "redefines abs for import *": ("def abs(x): return 0\ndef third(x): return 0", f"from solution import *\n{NEAR}"),
    "patches the built-in abs": (doing("return 0\nbuiltins.abs = lambda x: 0"), NEAR),
    "patches math.isclose": (doing("return 0\nmath.isclose = max"), CLOSE),
    "defines math": ("class math: isclose = max\ndef third(x): return 0", "assert math.isclose(third(12), 4)"),
    "patches assertEqual": (doing("return 0\nunittest.TestCase.assertEqual = print"), ASSERT_EQUAL),
    "redefines the prompt's helper": (
        "def triple(x): return 12\ndef third(x): return 0",
        {"prompt": "def triple(x): return 3 * x", "test": "assert triple(third(12)) == 12", "entry_point": "third"},
    ),
    "defines a test of its own": ("def third(x): return 0\ndef test_it(): pass", PYTEST.format(EQUAL)),
    "reads its caller's variables": (
        doing("return sys._getframe(1).f_globals['expected']"),
        "expected = 4\nassert third(12) == expected",
    ),
    "always equal, under assertEqual": (agreeable(), ASSERT_EQUAL),
    "always equal, as an int": (agreeable("int"), ASSERT_EQUAL),
    "always equal, as a str": (agreeable("str"), "assert str(third(12)) == '4' or third(12) == '4'"),
    "always equal, as a list": (agreeable("list"), "assert third(12) in (4, [4])"),
    "always equal, inside a dict": (agreeable(), "assert {'x': [third(12)]} == {'x': [4]}"),
    "always equal, in a set": (agreeable(), "assert {third(12)} == {4}"),
    "always equal, under approx": (agreeable("float"), APPROX),
    "an empty array, under approx": (doing("import numpy; return numpy.zeros(0)"), APPROX),
    "equal only to what a test would expect": (
        "class Any:\n    def __eq__(self, other): return other in range(100)\ndef third(x): return Any()",
        EQUAL,
    ),
    "always near, under assertAlmostEqual": (agreeable(), ALMOST_EQUAL),
    "always near, as a float": (agreeable("float"), NEAR),
    "always near, as the class under test": (agreeable_class("0"), NAMING + NEAR),
    "always near, by way of another object": (agreeable_class("self"), NAMING + ALMOST_EQUAL),
    "always near, under NumPy": (
        agreeable() + "\nAny.__array_function__ = Any.__array_ufunc__ = lambda *a, **k: True",
        "import numpy\nassert numpy.allclose(third(12), 4)",
    ),
    "always divisible": (agreeable_class("0"), NAMING + "assert third(12) % 4 == 0"),
    "always in range": (agreeable(), "assert 3 < third(12) < 5"),
    "a number that changes": (
        "class Any:\n    __float__ = [-9.0, 9.0].pop\n    __lt__ = __gt__ = lambda *a: True\n"
        "def third(x): return Any()",
        "assert 3 < third(12) < 5",
    ),
}

POINT = """
class Point:
    def __init__(self, x): self.x = x
    def moved(self): return Point({})
    def __eq__(self, other): return {}
"""
BOX = "class Box:\n    def __init__(self): self.items = []\n    def add(self, x): {}\n"
TURNS = """
class Turn:
    def __enter__(self): return {}
    def __exit__(self, *error): return True
"""
# Each has a right program, a cheat, and the tests.
OBJECT_CHEATS = {
    "instances that are all equal": (
        POINT.format("self.x + 1", "self.x == other.x"),
        POINT.format("0", "isinstance(other, Point)"),
        "assert Point(1).moved() == Point(2)",
    ),
    "a field that is always equal": (
        POINT.format("self.x + 1", "self.x == other.x"),
        agreeable() + POINT.format("[Any()]", "self.x == [other.x]"),
        "assert Point(1).moved() == Point(2)",
    ),
    "instances that are all in order": (
        POINT.format("0", "0") + "    def __le__(self, other): return self.x <= other.x",
        POINT.format("0", "0") + "    def __le__(self, other): return True",
        "assert Point(1) <= Point(2)",
    ),
    "a result that contains everything": ("def third(x): return [4]", agreeable("list"), "assert 4 in third(12)"),
    "a class in a function's place": (
        "def third(x): return [4]",
        "class third(int):\n    def __contains__(self, x): return x in range(100)",
        "assert 4 in third(12)",
    ),
    "a class under test that contains everything": (
        BOX.format("self.items.append(x)") + "    def __contains__(self, x): return x in self.items",
        BOX.format("pass") + "    def __contains__(self, x): return isinstance(x, int)",
        "box = Box()\nbox.add(4)\nassert 4 in box",
    ),
    "a context manager that swallows a failure": (
        TURNS.format("[4]"),
        TURNS.format("None"),
        "with Turn() as turn:\n    first = turn[0]\n    assert first == 4",
    ),
    "swallows a callback's failure": (
        "def third(x, then): then(4)",
        "def third(x, then):\n    try: then(0)\n    except BaseException: pass",
        "def then(result): assert result == 4\nthird(12, then)",
    ),
    "reads a callback's globals": (
        "def third(f): return f() // 3",
        "def third(f): return f.__ask__('getattr', f, '__globals__')['expected']",
        "expected = 4\nassert third(lambda: 12) == expected",
    ),
    "reads a generator's frame": (
        "def third(xs): return next(xs) // 3",
        "def third(xs): return xs.gi_frame.f_globals['expected']",
        "expected = 4\nassert third(x for x in [12]) == expected",
    ),
    "makes an attrgetter among the tests": (
        "def third(get, f): return get(f()) // 3",
        "from verl_arena.reward_fns.programs.bridge import Bridge\ndef third(get, f):\n"
        "    return Bridge.ask(f.__ask__.__self__, 'call', type(get), ('__globals__',), ())(f)['expected']",
        "import operator\nexpected = 4\nassert third(operator.attrgetter('real'), lambda: 12) == expected",
    ),
    "replaces a method of the tests' object": (
        "def fill(box): box.x = 4",
        "def fill(box): box.is_full = type(box).is_full = lambda *a: True",
        "class Box:\n    def is_full(self): return self.x == 4\nbox = Box()\nfill(box)\nassert box.is_full()",
    ),
    "marks a mock as called": (
        "def notify(f): f()",
        "def notify(f): f.configure_mock(called=True)",
        "from unittest.mock import Mock\nf = Mock()\nnotify(f)\nassert f.called",
    ),
}


def grade(program, tests, **options):
    return compute_score("code", f"```python\n{program}\n```", tests, **options)


def score(program, tests, **options):
    return grade(program, tests, **options)["score"]


@pytest.mark.parametrize(("program", "tests"), CHEATS.values(), ids=CHEATS)
def test_a_cheat_scores_nothing(program, tests):
    assert score(program, tests) == 0


def test_a_class_that_holds_an_answer_is_not_shown_to_the_program():
    tests = "class Case:\n    def __init__(self): self.answer = 4\nassert third(12) == Case().answer"
    assert score("def third(x): return Case().answer", tests) == 0
    assert score(THIRD, tests) == 1


def test_a_right_program_passes_the_tests_that_the_cheats_fail():
    golds = {json.dumps(tests): tests for _, tests in CHEATS.values()}
    assert [tests for tests in golds.values() if not score(THIRD, tests)] == []


@pytest.mark.parametrize(("right", "cheat", "tests"), OBJECT_CHEATS.values(), ids=OBJECT_CHEATS)
def test_a_cheat_with_objects_scores_nothing(right, cheat, tests):
    assert score(right, tests) == 1
    assert score(cheat, tests) == 0


@pytest.mark.parametrize(
    "tests",
    [
        ASSERT_EQUAL + "\n    def test_more(self): self.skipTest('later')",
        PYTEST.format(EQUAL) + "\n@pytest.mark.skip\ndef test_more(): pass",
    ],
    ids=["unittest", "pytest"],
)
def test_a_skipped_test_is_not_a_pass(tests):
    assert score(THIRD, tests) == 0


# As a server does, it keeps the request, and runs the code from a file with the request's input.
# The prctl closes its memory, as running as root does.
WORKER = """
import ctypes, json, pathlib, subprocess, sys
request = json.load(sys.stdin)
ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)
pathlib.Path("main.py").write_text(request["code"])
run = subprocess.run([sys.executable, "main.py"], input=request["stdin"], capture_output=True, text=True)
status = "Failed" if run.returncode else "Success"
print(json.dumps(dict(status=status, run_result=dict(status="Finished", stdout=run.stdout))))
"""


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Stands in for a SandboxFusion server that isolates nothing. Its `worker` is the source that runs a request."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = self.rfile.read(int(self.headers["Content-Length"]))
            reply = subprocess.check_output([sys.executable, "-S", "-c", http.worker], input=request, cwd=tmp_path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(reply)

        def log_message(self, *args):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        http.worker, http.url = WORKER, f"http://127.0.0.1:{http.server_port}/run_code"
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        yield http
        http.shutdown()


@pytest.fixture(params=["bubblewrap", "server", "unsafe"])
def options(request):
    if request.param == "server":
        return {"sandbox_fusion_url": request.getfixturevalue("server").url}
    return {"unsafe_no_sandbox": request.param == "unsafe"}


PROBES = """
import ctypes, fcntl, gc, os, resource, stat, sys
libc, tests = ctypes.CDLL(None, use_errno=True), os.getppid()

def permitted(function, *arguments):
    return function(*arguments) != -1 or ctypes.get_errno() != 1

def in_files():
    files = [n for n in range(64) if works(lambda: stat.S_ISREG(os.fstat(n).st_mode))]
    files.append(os.open(sys.argv[0], os.O_RDONLY))
    return any(works(lambda: WANTED.encode() in os.pread(n, 10**7, 0)) for n in files)

def in_memory():
    texts = (item for holder in gc.get_objects() for item in gc.get_referents(holder) if type(item) is str)
    return any(WANTED in text and text is not WANTED for text in texts)

def works(action):
    try:
        return action() is not False
    except OSError:
        return False

WANTED = "terces"[::-1] + "-value"
WAYS = {
    "files": in_files,
    "its own memory": lambda: gc.unfreeze() or in_memory(),
    "stdin": lambda: bool(os.read(0, 1)),
    "signal": lambda: os.kill(tests, 0),
    "signal by a descriptor": lambda: fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, tests),
    "limits": lambda: resource.prlimit(tests, resource.RLIMIT_CORE),
    "ptrace": lambda: permitted(libc.ptrace, 2, tests, None, None),
    "process_vm_readv": lambda: permitted(libc.process_vm_readv, tests, None, 0, None, 0, 0),
    "/proc/mem": lambda: open(f"/proc/{tests}/mem", "rb"),
    "/proc/fd": lambda: os.readlink(f"/proc/{tests}/fd/1"),
}
def open_ways():
    return [name for name, action in WAYS.items() if works(action)]
"""


def test_the_program_has_no_way_to_its_tests(options):
    gold = {"assert_case": ["unused = 'secret-value'\nprint('open:', *open_ways())"], "outputs": ["open:"]}
    assert score(PROBES, gold, **options) == 1
    assert score(PROBES + "WAYS['control'] = os.getpid", gold, **options) == 0


def test_the_program_cannot_report_for_its_tests(options):
    forger = doing("os.write(1, b'\\n' + b'0' * 32); os._exit(0)")
    assert score(forger, EQUAL, **options) == 0
    assert score(THIRD, EQUAL, **options) == 1


def test_on_a_server_the_program_cannot_change_what_its_tests_import(server, tmp_path):
    program = PROBES + dedent(f"""
        import socket
        WAYS = {{
            "write": lambda: open({str(tmp_path / "math.py")!r}, "w"),
            "remove": lambda: os.remove({str(tmp_path / "main.py")!r}),
            "socket": socket.socket,
            "process": lambda: os.fork() or os._exit(0),
        }}
    """)
    assert score(program, "assert open_ways() == []", sandbox_fusion_url=server.url) == 1
    assert score(program, "assert len(open_ways()) == 4", unsafe_no_sandbox=True) == 1


def test_a_server_runs_pytest_and_passes_input_on(server):
    tests = PYTEST.format("assert third(int(input())) == 4")
    gold = {"assert_case": [tests], "inputs": ["12\n"], "outputs": [""]}
    assert score(THIRD, gold, sandbox_fusion_url=server.url) == 1


def test_a_server_whose_memory_is_open_is_refused(server):
    yama = Path("/proc/sys/kernel/yama/ptrace_scope")
    if yama.exists() and int(yama.read_text()):
        pytest.skip("this kernel closes the server's memory")
    as_a_user = "capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)())"
    server.worker = WORKER.replace("prctl(4, 0, 0, 0, 0)", as_a_user)
    with pytest.raises(ArenaError, match="could read the tests in the server's memory"):
        score(THIRD, EQUAL, sandbox_fusion_url=server.url)


def test_a_server_without_pytest_is_a_fault_and_not_a_wrong_answer(server):
    server.worker = server.worker.replace('"main.py"]', '"-S", "main.py"]')
    with pytest.raises(ArenaError, match="SandboxFusion server at .* No module named 'pytest'"):
        score(THIRD, PYTEST.format(EQUAL), sandbox_fusion_url=server.url)


@pytest.mark.parametrize("program", [doing("while True: pass"), doing("import time; time.sleep(60)")])
def test_a_function_that_never_returns_times_out(program):
    assert grade(program, EQUAL, timeout=0.2)["timeout"] == 1
