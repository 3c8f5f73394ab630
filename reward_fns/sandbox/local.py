"""Running a program on this machine, and stopping it at its limits."""

import os
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from multiprocessing.connection import wait
from pathlib import Path

from verl_arena.errors import ArenaError
from verl_arena.reward_fns.sandbox import bubblewrap as jail
from verl_arena.reward_fns.sandbox.apart import SECRET_VARIABLE
from verl_arena.reward_fns.sandbox.options import MB, ROOM, Options, Run
from verl_arena.reward_fns.sandbox.packages import package_paths

MAX_THREADS = 64
START_SECONDS = 60
# The limit is on CPU time, so that a busy machine does not fail right programs. The clock catches those that sleep.
CLOCK_FACTOR = 4
# Time spent waiting for a core is not counted, up to this many times the clock's limit.
BUSY_FACTOR = 20

_POLL_SECONDS = 0.05
# Places in /proc/PID/stat, counted from the state.
_USER_TICKS, _SYSTEM_TICKS = 11, 12
_LAUNCHER = Path(__file__).with_name("launcher.py").read_text()
_ENVIRONMENT = {
    "PYTHONHOME": str(jail.PYTHON_HOME),
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    # Without /proc the loader cannot follow a relocatable Python's own path to its libraries.
    "LD_LIBRARY_PATH": str(jail.PYTHON_HOME / "lib"),
    # Otherwise each thread reserves 64 MB of the address space that the memory limit counts.
    "MALLOC_ARENA_MAX": "1",
    # NumPy would start a thread for each core, and reserve memory for it.
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
}


def run_locally(program: str, stdin: str, options: Options, secret: str = "") -> Run:
    with tempfile.TemporaryDirectory(prefix="verl-arena-") as name:
        folder = Path(name)
        (folder / "main.py").write_bytes(program.encode())
        (folder / "stdin").write_bytes(stdin.encode())
        ready, report = os.pipe()
        with open(ready, "rb", buffering=0) as pipe:
            process = _start(folder, report, options, secret)
            try:
                started = wait([ready], START_SECONDS) and pipe.read(1)
                out_of_time = started and _watch(process, CLOCK_FACTOR * options.timeout)
            finally:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        if not started:
            cause = (folder / "stderr").read_text(errors="replace").strip()[-300:] or "Python did not start"
            raise ArenaError(f"Cannot run programs: {cause}") if options.unsafe_no_sandbox else jail.no_sandbox(cause)
        # bwrap reports a signal as 128 plus its number.
        if out_of_time or process.returncode in (-signal.SIGPROF, 128 + signal.SIGPROF):
            return Run(None, timed_out=True)
        return Run(_output(folder / "stdout", options) if process.returncode == 0 else None)


def _start(folder: Path, report: int, options: Options, secret: str) -> subprocess.Popen[bytes]:
    """Start the launcher, which writes to the pipe `report` before the program runs. Closes our end of that pipe."""
    with ExitStack() as stack:
        stack.callback(os.close, report)
        prefix = []
        path = str(folder / "main.py")
        descriptors = [report]
        packages = package_paths(options.packages)
        shown = str(folder / "packages")
        environment = dict(_ENVIRONMENT)
        if secret:
            # A file with no name, so that only the holder of this descriptor can read it.
            unnamed = stack.enter_context(tempfile.TemporaryFile())
            unnamed.write(secret.encode())
            unnamed.seek(0)
            descriptors.append(unnamed.fileno())
            environment[SECRET_VARIABLE] = str(unnamed.fileno())
        if options.unsafe_no_sandbox:
            os.mkdir(shown)
            for package in packages:
                Path(shown, package.name).symlink_to(package)
        else:
            (folder / "filter").write_bytes(jail.filter_program(may_fork=bool(secret)))
            descriptors.append(stack.enter_context(open(folder / "filter", "rb")).fileno())
            prefix = jail.bubblewrap(folder, descriptors[-1], packages)
            path, shown = jail.PROGRAM, jail.PACKAGES
        # One byte more than is allowed tells output that was cut from output that fits exactly.
        limits = (options.timeout, options.memory_limit_mb * MB, int(options.output_limit_mb * MB) + 1)
        return subprocess.Popen(
            [*prefix, jail.interpreter(), "-S", "-B", "-c", ROOM + _LAUNCHER, path, str(report), *map(str, limits)],
            stdin=stack.enter_context(open(folder / "stdin", "rb")),
            stdout=stack.enter_context(open(folder / "stdout", "wb")),
            stderr=stack.enter_context(open(folder / "stderr", "wb")),
            cwd=folder,
            env=environment | {"PYTHONPATH": shown},
            pass_fds=descriptors,
            start_new_session=True,
        )


def _watch(process: subprocess.Popen[bytes], seconds: float) -> bool:
    """Wait until the program ends or has too many threads (False), or has slept or computed for `seconds` (True)."""
    start = polled = time.monotonic()
    slept = 0.0
    while True:
        with suppress(subprocess.TimeoutExpired):
            process.wait(_POLL_SECONDS)
        if process.poll() is not None:
            return False
        threads = _threads(process.pid)
        if len(threads) > MAX_THREADS:
            return False
        before, polled = polled, time.monotonic()
        if not any(is_awake for is_awake, _ in threads):
            slept += polled - before
        computed = sum(cpu_seconds for _, cpu_seconds in threads)
        if slept + computed > seconds or polled - start > BUSY_FACTOR * seconds:
            return True


def _threads(session: int) -> list[tuple[bool, float]]:
    """Return, for each thread, whether it is running or waiting for a core, and its CPU time."""
    threads = []
    for entry in os.listdir("/proc") if os.path.isdir("/proc") else ():
        with suppress(OSError):
            if entry.isdigit() and os.getsid(int(entry)) == session:
                for task in Path("/proc", entry, "task").iterdir():
                    fields = (task / "stat").read_bytes().rpartition(b")")[2].split()
                    ticks = int(fields[_USER_TICKS]) + int(fields[_SYSTEM_TICKS])
                    threads.append((fields[0] == b"R", ticks / os.sysconf("SC_CLK_TCK")))
    return threads


def _output(path: Path, options: Options) -> str | None:
    # The program owns this file, and may have made it unreadable.
    with suppress(OSError):
        if path.stat().st_size <= options.output_limit_mb * MB:
            return path.read_text(encoding="utf-8", errors="replace")
    return None
