import importlib.util
import json
import os
import socket
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.timing import within
from verl_arena.errors import ArenaError
from verl_arena.reward_fns import code
from verl_arena.reward_fns.code import check, compute_score, find_program
from verl_arena.reward_fns.sandbox import bubblewrap as sandbox_bubblewrap
from verl_arena.utils import retry

SUMS = {"inputs": ["1 2\n", "20 22\n"], "outputs": ["3\n", "42\n"]}
ADD = "print(sum(map(int, input().split())))"
OK = {"inputs": [""], "outputs": ["ok"]}
SOLVED = {"score": 1.0, "acc": 1.0, "format": 1.0, "passed": 1.0, "timeout": 0.0}
FAILED = {"score": 0.0, "acc": 0.0, "format": 1.0, "passed": 0.0, "timeout": 0.0}
TIMED_OUT = FAILED | {"timeout": 1.0}


def fenced(program):
    return f"```python\n{program}\n```"


def grade(program, gold=OK, **options):
    return compute_score("code", fenced(program), gold, **options)


sandboxed = pytest.mark.usefixtures("bubblewrap")


@pytest.mark.parametrize(
    ("text", "program"),
    [
        (f"{fenced('a')}\nBetter:\n{fenced('b')}\nIt prints:\n```\n3\n```", "b\n"),
        (f"{fenced('a')}</think>Here: ```Py\r\nb\r\n```\r\n", "b\r\n"),
        ("1. Run:\n   ```python3\n   if a:\n       b\n   ```", "if a:\n    b\n"),
        (fenced("print('```')"), "print('```')\n"),
        (f"<think>{fenced('a')}", None),
        (f"{fenced('a')}</think>Done.", None),
        (f"{fenced('a')}\n```python\nb", None),
        ("```cpp\nint main() {}\n```", None),
        (fenced(" "), None),
        ("<answer>```python\na\n```</answer>", "a\n"),
        ("```python\na```</answer>", "a"),
        ("```python\na\n``` That reads the input.", "a\n"),
        ('```python title="main.py" linenums="1"\na\n```', "a\n"),
        ("```{.python}\na\n```", "a\n"),
        ("~~~python\na\n~~~", "a\n"),
        ("````python\ns = '''\n```\n'''\n````", "s = '''\n```\n'''\n"),
        ("```\na\n```", "a\n"),
        ("```\nprint(3)\n```\nIt prints:\n```\n3\n```", "print(3)\n"),
        (f"I will use a ```python block for it.\n{fenced('a')}", "a\n"),
        (f"```python\nb\nNo, again:\n{fenced('a')}", "a\n"),
        ("```pycon\n>>> 1\n```", None),
    ],
)
def test_finding_the_program(text, program):
    assert find_program(text) == program


def test_no_program_gives_the_same_keys():
    assert compute_score("code", ADD, SUMS) == FAILED | {"format": 0.0}


@pytest.mark.parametrize(
    "gold",
    [
        None,
        "42",
        "{",
        {},
        {"inputs": [], "outputs": []},
        {"inputs": ["1"], "outputs": []},
        {"inputs": "1", "outputs": "1"},
        {"inputs": [None], "outputs": ["1"]},
        SUMS | {"fn_name": "add"},
        {"inputs": ["1", "2"], "outputs": ["", "\n"]},
        {"assert_case": ["f(1)"], "inputs": [""], "outputs": [""]},
        ["assert f(1) =="],
        [{"input": "[1]", "output": "1", "testtype": "functional"}],
    ],
)
def test_a_bad_gold_is_refused_whatever_the_answer(gold):
    with pytest.raises(ArenaError, match="needs a ground truth like"):
        compute_score("code", "no program", gold)


@pytest.mark.parametrize(
    "option",
    [{"timeuot": 1}, {"timeout": 0}, {"max_concurrent": 1.5}, {"unsafe_no_sandbox": "no"}, {"sandbox_fusion_url": "x"}],
)
def test_a_bad_option_is_refused_by_name(option):
    with pytest.raises(ArenaError, match=f"arena.reward.options.code.{next(iter(option))}: "):
        check(**option)


def test_without_a_sandbox_programs_run_only_on_request(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    for call in (check, lambda: grade(ADD, SUMS)):
        with pytest.raises(ArenaError, match="Install bubblewrap.*sandbox_fusion_url.*unsafe_no_sandbox"):
            call()
    assert grade(ADD, SUMS, unsafe_no_sandbox=True) == SOLVED


@sandboxed
def test_a_broken_sandbox_is_not_a_wrong_answer(monkeypatch, tmp_path):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: no new namespaces' >&2\nexit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ArenaError, match="no new namespaces"):
        grade(ADD, SUMS)


@sandboxed
def test_check_refuses_limits_that_fail_every_program():
    with pytest.raises(ArenaError, match="Check the limits"):
        check(memory_limit_mb=1)


@sandboxed
@pytest.mark.parametrize(
    "program",
    [
        ADD,
        "import sys\nprint(sum(map(int, sys.stdin.buffer.read().split())))",
        "print(sum(map(int, open(0).read().split())))",
        "print(sum(map(int, open('/dev/stdin').read().split())), file=open('/dev/stdout', 'w'))",
        "import os\nprint(sum(map(int, os.read(0, os.fstat(0).st_size).split())))",
        f"if __name__ == '__main__':\n    {ADD}\n    exit()\nprint('more')",
        f"import threading\nthreading.stack_size(2**28)\nthreading.Thread(target=lambda: {ADD}).start()",
        f"import bisect, dataclasses, decimal, fractions, heapq, random, sys\nprint('é', file=sys.stderr)\n{ADD}",
        "import functools, sys\nsys.setrecursionlimit(10**6)\n"
        f"f = functools.cache(lambda n: n and f(n - 1))\nf({400 if sys.version_info >= (3, 12) else 50_000})\n{ADD}",
    ],
)
def test_usual_ways_to_write_a_program_pass(program):
    assert grade(program, SUMS) == SOLVED


@sandboxed
def test_gold_layouts():
    contests = {"input": SUMS["inputs"], "output": SUMS["outputs"]}
    for gold in (json.dumps(SUMS), contests, contests | {"inputs": None, "outputs": None}):
        assert grade(ADD, gold) == SOLVED


@sandboxed
def test_outputs_are_compared_word_by_word():
    gold = {"inputs": [""], "outputs": ["1 2\r\n3\r\n"]}
    assert grade("print(' 1  2 \\n\\n3', end='')", gold) == SOLVED
    assert grade("print('12 3')", gold) == FAILED
    assert grade("print(3)", SUMS) == FAILED | {"passed": 0.5}


@sandboxed
@pytest.mark.parametrize("program", ["print('ok'); 1 / 0", "print('ok'", "print('\ud800')", "print('ok')\0"])
def test_a_faulty_program_fails(program):
    assert grade(program) == FAILED


@sandboxed
def test_loading_by_path_as_verl_does():
    spec = importlib.util.spec_from_file_location("custom_module", code.__file__)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    arguments = {"data_source": "x", "solution_str": fenced(ADD), "ground_truth": SUMS, "extra_info": {}}
    assert module.compute_score(**arguments, reward_router_address=None) == SOLVED


def running(marker):
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if marker.encode() in path.read_bytes():
                return True
    return False


@sandboxed
@pytest.mark.parametrize(
    "program",
    [
        "while True: pass",
        "import time; time.sleep(60)",
        "import os, signal\nos.setpgid(0, 0)\nsignal.signal(signal.SIGPROF, signal.SIG_IGN)\nwhile True: pass",
    ],
)
def test_an_endless_program_is_stopped_and_leaves_no_process(program):
    # The limit is on the command line, so an unusual one identifies this test's processes.
    timeout = 0.1 + uuid.uuid4().int % 10**9 / 10**12
    assert grade(f"print('ok', flush=True)\n{program}", timeout=timeout) == TIMED_OUT
    assert within(5, lambda: not running(str(timeout)))


@sandboxed
def test_the_time_limit_counts_cpu_time():
    assert grade("import time\nwhile time.process_time() < 0.6: pass\nprint('ok')", timeout=0.3) == TIMED_OUT
    assert grade("import time\ntime.sleep(0.6)\nprint('ok')", timeout=0.5) == SOLVED


@sandboxed
def test_memory_limit():
    program = "block = bytearray(100 * 2**20)\nprint('ok')"
    assert grade(program, memory_limit_mb=256) == SOLVED
    assert grade(program, memory_limit_mb=64) == FAILED


@sandboxed
def test_output_limit():
    program = "print('ok', ' ' * 2**21)"
    assert grade(program, output_limit_mb=3) == SOLVED
    assert grade(program, output_limit_mb=1) == FAILED
    assert grade("for _ in range(10**5): print(' ' * 1000)\nwhile True: pass", output_limit_mb=1) == FAILED


def assert_only_the_sandbox_stops(program):
    assert grade(f"{program}\nprint('ok')") == FAILED
    assert grade(f"{program}\nprint('ok')", unsafe_no_sandbox=True) == SOLVED


@sandboxed
@pytest.mark.parametrize(
    "program",
    [
        "import os\nfor _ in range(20):\n    os.fork() or os._exit(0)",
        "import subprocess, sys\nsubprocess.run([sys.executable, '-S', '-c', ''])",
        "import ctypes\nassert ctypes.CDLL(None).memfd_create(b'uncounted', 0) > 0",
    ],
)
def test_no_new_processes_or_uncounted_memory(program):
    assert_only_the_sandbox_stops(program)


@sandboxed
def test_thread_limit():
    program = (
        "import threading, time\nthreading.stack_size(2**18)\n"
        "for _ in range({}): threading.Thread(target=time.sleep, args=[{}]).start()\nprint('ok')"
    )
    assert grade(program.format(20, 0.3)) == SOLVED
    assert grade(program.format(100, 3)) == FAILED


@sandboxed
def test_no_writing(tmp_path):
    target = tmp_path / "written"
    program = f"import os\nos.makedirs({str(tmp_path)!r}, exist_ok=True)\nopen({str(target)!r}, 'w')\nprint('ok')"
    assert grade(program) == FAILED
    assert not target.exists()
    assert grade(program, unsafe_no_sandbox=True) == SOLVED
    assert target.exists()
    flags = "import os, sys\nfor path in ('/', os.__file__, sys.executable): print(os.statvfs(path).f_flag & 1)"
    assert grade(flags, {"inputs": [""], "outputs": ["1 1 1"]}) == SOLVED


@sandboxed
def test_the_callers_files_are_hidden(tmp_path):
    (tmp_path / "private").write_text("private")
    for path in (tmp_path / "private", __file__, pytest.__file__):
        assert_only_the_sandbox_stops(f"open({str(path)!r}).read()")


@sandboxed
def test_files_beside_python_are_hidden(monkeypatch, tmp_path):
    packages = tmp_path / "lib" / f"python3.{sys.version_info.minor}" / "site-packages"
    packages.mkdir(parents=True)
    paths = [tmp_path / "lib" / "library", packages / "package", tmp_path / "notes"]
    for path in paths:
        path.touch()
    python = sandbox_bubblewrap.interpreter()
    real = [str(sandbox_bubblewrap.PYTHON_HOME / name) for name in ("lib", "lib64")]
    monkeypatch.setattr(sandbox_bubblewrap, "_SYSTEM", (*sandbox_bubblewrap._SYSTEM, *real))
    monkeypatch.setattr(sandbox_bubblewrap, "interpreter", lambda: python)
    monkeypatch.setattr(sandbox_bubblewrap, "PYTHON_HOME", tmp_path)
    program = f"import os\nprint(*map(os.path.exists, {list(map(str, paths))}))"
    assert grade(program, {"inputs": [""], "outputs": ["True False False"]}) == SOLVED


@sandboxed
def test_the_callers_environment_is_hidden(monkeypatch):
    monkeypatch.setenv("ARENA_TEST_VALUE", "private")
    assert grade("import os\nprint(os.environ.get('ARENA_TEST_VALUE', 'ok'))") == SOLVED
    assert_only_the_sandbox_stops(f"import os\nos.stat('/proc/{os.getpid()}/environ')")


@sandboxed
def test_no_network():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert_only_the_sandbox_stops(f"import socket\nsocket.socket().connect({listener.getsockname()})")


@sandboxed
def test_waiting_for_a_slot_is_not_run_time():
    def one(_):
        return grade("import time\ntime.sleep(0.2)\nprint('ok')", timeout=0.3, max_concurrent=1)

    start = time.monotonic()
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(one, range(8))) == [SOLVED] * 8
    assert time.monotonic() - start > 1.6


def reply(status="Success", run="Finished", stdout="ok\n"):
    return 200, json.dumps({"status": status, "run_result": {"status": run, "stdout": stdout}})


@pytest.fixture
def server(monkeypatch):
    """Gives its `replies` in order, repeating the last, and records the `requests`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            http.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            status, body = http.replies[min(len(http.requests), len(http.replies)) - 1]
            if status:
                self.send_response(status)
                self.end_headers()
                self.wfile.write(body.encode())

        def log_message(self, *args):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(retry, "PAUSE_SECONDS", 0.01)
    monkeypatch.setattr(retry, "WAIT_MINUTES", 0.01)
    monkeypatch.setattr(code, "AT_THE_START", 0.001)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        http.requests, http.url = [], f"http://127.0.0.1:{http.server_port}/run_code"
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        yield http
        http.shutdown()


def test_the_server_gets_each_test_and_a_passing_fault_is_retried(server):
    server.replies = [(504, ""), reply(stdout="3"), reply(stdout="42")]
    assert grade(ADD, SUMS, sandbox_fusion_url=server.url, timeout=2, memory_limit_mb=99) == SOLVED
    sent = server.requests[0]["code"]
    assert subprocess.check_output([sys.executable, "-c", sent], input="1 2", text=True) == "3\n"
    request = {"language": "python", "code": sent, "run_timeout": 2, "memory_limit_MB": 99}
    assert server.requests == [request | {"stdin": stdin} for stdin in ("1 2\n", "1 2\n", "20 22\n")]


@pytest.mark.parametrize(
    ("answer", "result"),
    [(reply(stdout="no"), FAILED), (reply("Failed"), FAILED), (reply("Failed", "TimeLimitExceeded"), TIMED_OUT)],
)
def test_a_program_that_fails_on_the_server(server, answer, result):
    server.replies = [answer]
    assert grade("pass", sandbox_fusion_url=server.url) == result


@pytest.mark.parametrize(
    "answer", [(500, ""), (404, ""), (None, ""), (200, "<html>"), (200, "[]"), reply("SandboxError", "Error")]
)
def test_a_server_fault_is_not_a_wrong_answer(server, answer):
    server.replies = [answer]
    for call in (check, lambda **options: grade("pass", **options)):
        with pytest.raises(ArenaError, match=r"SandboxFusion server at .* (after \d+ attempts|refused a program)"):
            call(sandbox_fusion_url=server.url)
