"""SIGTERM and Ctrl-C ask a run for a checkpoint. The driver leaves a file for the trainer to find."""

import _thread
import signal
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import ray

from verl_arena.errors import Stopped
from verl_arena.plugins.failures import root_cause
from verl_arena.storage.run_folder import RunFolder

INTERRUPTED = "interrupted."
_POLL_SECONDS = 0.1


def stop_on_signals(runs: Sequence[RunFolder], say: Callable[[str], None]) -> None:
    """Call it on the main thread, before Ray starts."""

    def terminate(*unused: Any) -> None:
        for run in runs:
            run.stop.touch()

    def interrupt(*unused: Any) -> None:
        if runs[0].stop.exists() or not any(run.has_begun() for run in runs):
            raise KeyboardInterrupt
        for run in runs:
            run.stop.write_text(INTERRUPTED)
        # On a thread, because this one may have been stopped in the middle of printing.
        text = "Saving the last finished step. Ctrl-C again stops at once."
        threading.Thread(target=say, args=(text,), daemon=True).start()

    def install(*unused: Any) -> None:
        signal.signal(signal.SIGTERM, terminate)
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            signal.signal(signal.SIGINT, interrupt)

    def outlast_ray() -> None:
        # ray.init puts in handlers that exit or abort, and only the main thread may put ours back.
        while not ray.is_initialized():
            time.sleep(_POLL_SECONDS)
        _thread.interrupt_main(signal.SIGURG)

    for run in runs:
        run.stop.unlink(missing_ok=True)
        run.activity.unlink(missing_ok=True)
    install()
    signal.signal(signal.SIGURG, install)
    threading.Thread(target=outlast_ray, daemon=True).start()


def exit_status(error: BaseException) -> int:
    cause = root_cause(error)
    if isinstance(cause, KeyboardInterrupt) or (isinstance(cause, Stopped) and str(cause) == INTERRUPTED):
        return 128 + signal.SIGINT
    return 128 + signal.SIGTERM if isinstance(cause, Stopped) else 1
