"""The bubblewrap command: a read-only world that holds Python, the system's libraries and one program."""

import platform
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from verl_arena.errors import ArenaError
from verl_arena.reward_fns.sandbox.options import WHERE
from verl_arena.reward_fns.sandbox.seccomp import MACHINES, sandbox_filter

PROGRAM = "/main.py"
PACKAGES = "/packages"
PYTHON_HOME = Path(sys.base_prefix).resolve()

_VERSIONED = f"python{sys.version_info.major}.{sys.version_info.minor}"
_SYSTEM = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache")


def interpreter() -> str:
    """The interpreter behind any virtual environment, so that the environment's folder can stay hidden."""
    base = PYTHON_HOME / "bin" / _VERSIONED
    return str((base if base.exists() else Path(sys.executable)).resolve())


def no_sandbox(cause: str) -> ArenaError:
    return ArenaError(
        f"The code reward has no sandbox to run programs in: {cause}. Install bubblewrap (apt-get install bubblewrap; "
        f"it needs user namespaces, which containers often forbid), or set sandbox_fusion_url in {WHERE} to a "
        "SandboxFusion server. unsafe_no_sandbox=true there runs the model's programs with your own access instead."
    )


def filter_program(may_fork: bool) -> bytes:
    if sys.platform != "linux" or platform.machine() not in MACHINES:
        raise no_sandbox(f"the local one needs Linux on {' or '.join(MACHINES)}")
    return sandbox_filter(platform.machine(), may_fork)


def bubblewrap(folder: Path, filter_fd: int, packages: Sequence[Path]) -> list[str]:
    """The command prefix for a folder that holds `main.py`, `stdin` and `stdout`."""
    bwrap = shutil.which("bwrap")
    if bwrap is None:
        raise no_sandbox("bwrap is not on the PATH")
    command = [bwrap, "--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--die-with-parent"]
    command += ["--uid", "65534", "--gid", "65534", "--hostname", "sandbox", "--seccomp", str(filter_fd)]
    # Python's prefix may be a home folder, so only its libraries are shown, less the packages installed there.
    libraries = [PYTHON_HOME / "lib", PYTHON_HOME / "lib64"]
    for path in dict.fromkeys([*_SYSTEM, *map(str, libraries), interpreter()]):
        command += ["--ro-bind-try", path, path]
    for library in libraries:
        if (hidden := library / _VERSIONED / "site-packages").is_dir() and not hidden.is_symlink():
            command += ["--tmpfs", str(hidden), "--remount-ro", str(hidden)]
    for package in packages:
        command += ["--ro-bind", str(package), f"{PACKAGES}/{package.name}"]
    # No /proc and no real devices: a caller who is root owns them, and so would the program.
    command += ["--ro-bind", str(folder / "main.py"), PROGRAM, "--ro-bind", str(folder / "stdin"), "/dev/stdin"]
    return [*command, "--bind", str(folder / "stdout"), "/dev/stdout", "--remount-ro", "/", "--chdir", "/"]
