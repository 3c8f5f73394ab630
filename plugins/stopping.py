"""SIGTERM asks a run for a checkpoint. The driver leaves a file in the run folder, and the trainer looks for it."""

import _thread
import signal
import threading
import time
from typing import Any

import ray

from verl_arena.storage.run_folder import RunFolder

EXIT_STATUS = 128 + signal.SIGTERM
_POLL_SECONDS = 0.1


def stop_on_sigterm(*runs: RunFolder) -> None:
    """Call it on the main thread, before Ray starts."""

    def request(*unused: Any) -> None:
        for run in runs:
            run.stop.touch()

    def install(*unused: Any) -> None:
        signal.signal(signal.SIGTERM, request)

    def outlast_ray() -> None:
        # ray.init puts in handlers that exit or abort, and only the main thread may put ours back.
        while not ray.is_initialized():
            time.sleep(_POLL_SECONDS)
        _thread.interrupt_main(signal.SIGURG)

    for run in runs:
        run.stop.unlink(missing_ok=True)
    install()
    signal.signal(signal.SIGURG, install)
    threading.Thread(target=outlast_ray, daemon=True).start()
