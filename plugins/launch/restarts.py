"""Starting the same command again after one of its processes has died."""

import os
import sys
from collections.abc import Sequence
from typing import TextIO

import psutil
import ray

_DONE = "VERL_ARENA_RESTARTS"
_ENDING_SECONDS = 20


class Restarts:
    """Make it before anything changes the environment."""

    def __init__(self) -> None:
        self._done = int(os.environ.pop(_DONE, 0))
        self._environment = dict(os.environ)
        self._folder = os.getcwd()
        if self._done:
            # The last start's processes are still this one's children, and may hold a GPU.
            psutil.wait_procs(psutil.Process().children(), timeout=_ENDING_SECONDS)

    def restart(self, limit: int, out: TextIO, err: TextIO, overrides: Sequence[str] = ()) -> None:
        """In this very process, which a job scheduler is watching. `out` and `err` are the console's streams.

        It returns only if the restarts are used up.
        """
        if self._done >= limit:
            return
        print(f"Restart {self._done + 1} of {limit} (arena.max_restarts).\n", file=err)
        ray.shutdown()
        for stream in (sys.stdout, sys.stderr, out, err):
            stream.flush()
        os.dup2(out.fileno(), 1)
        os.dup2(err.fileno(), 2)
        os.chdir(self._folder)
        command = [sys.executable, *_with(sys.orig_argv[1:], overrides)]
        os.execve(sys.executable, command, self._environment | {_DONE: str(self._done + 1)})


def _with(arguments: Sequence[str], overrides: Sequence[str]) -> list[str]:
    """Hydra takes overrides only side by side, and the last one of a key counts."""
    end = max(
        (place for place, word in enumerate(arguments, 1) if "=" in word and word[0] != "-"), default=len(arguments)
    )
    return [*arguments[:end], *overrides, *arguments[end:]]
