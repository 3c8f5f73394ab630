"""Passing what the trainer is doing on to the driver's console, through the run folder."""

import contextlib
import threading
import time

from verl_arena.storage.run_folder import RunFolder
from verl_arena.utils import progress

_SECONDS = 0.5
_runs: list[RunFolder] = []


def publish_activity(run: RunFolder) -> None:
    """In place of any run before, as in a study."""
    _runs.append(run)
    if len(_runs) == 1:
        progress.show_elsewhere()
        threading.Thread(target=_publish, daemon=True).start()


def _publish() -> None:
    while True:
        # A full disk is for the run itself to report.
        with contextlib.suppress(OSError):
            if text := progress.current():
                _runs[-1].write_activity(text)
        time.sleep(_SECONDS)
