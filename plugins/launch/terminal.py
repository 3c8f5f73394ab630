"""The driver's console. verl, Ray and vLLM write to the run's log, and the console follows `metrics.jsonl`."""

import contextlib
import os
import signal
import sys
import threading
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import TracebackType
from typing import TextIO

from tqdm import tqdm

from verl_arena.errors import ArenaError
from verl_arena.plugins.failures import describe
from verl_arena.results import console
from verl_arena.results.change import change_line
from verl_arena.results.collapse import CollapseWatch
from verl_arena.results.report import write_report
from verl_arena.storage.run_folder import RunFolder
from verl_arena.utils.json_lines import scan_lines

_POLL_SECONDS = 0.5


def divert_output(log: Path) -> tuple[TextIO, TextIO]:
    """Send the process's output and errors to a log from now on. Returns the two streams as they were."""
    sys.stdout.flush()
    sys.stderr.flush()
    out, err = (open(os.dup(fd), "w", buffering=1, errors="replace") for fd in (1, 2))  # noqa: SIM115
    # Descriptors, not `sys.stdout`: native code and child processes write there too.
    with log.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    return out, err


class Terminal:
    def __init__(self, run: RunFolder, total: int, step: int, header: Sequence[str], shown: Sequence[str]) -> None:
        self._run = run
        self._total = total
        self._shown = shown
        self._warned = set[str]()
        self._collapse = CollapseWatch()
        self._out, self._err = divert_output(run.log)
        sys.excepthook = self._uncaught
        print("\n".join(header), file=self._out)
        self._bar = tqdm(
            total=total, initial=step, desc="starting", unit="step", file=self._err, disable=None, leave=False
        )
        run.metrics.touch()
        run.status.write_text("")
        self._offsets = {run.status: 0, run.metrics: run.metrics.stat().st_size}
        self._done = threading.Event()
        self._follower = threading.Thread(target=self._follow, daemon=True)
        self._follower.start()

    def finish(self, note: str | None = None) -> None:
        self._stop()
        lines = ["", *([note] if note else []), *console.before_and_after(self._run.read_metrics())]
        if change := change_line(self._run):
            lines.append(change)
        lines.append(f"results in {self._run.path}: {self._report()}metrics.jsonl, episodes/, verl.log")
        if checkpoints := self._run.checkpoints():
            lines.append(f"adapters in {checkpoints[-1] / 'policies'}")
        print("\n".join(lines), file=self._out)

    def fail(self, error: BaseException) -> None:
        self._stop()
        # The log may be on the disk that is full.
        with contextlib.suppress(OSError):
            traceback.print_exception(error)
        self._report()
        checkpoints = self._run.checkpoints()
        resume = f" The same command resumes from {checkpoints[-1].name}." if checkpoints else ""
        print(f"\nverl-arena: {describe(error)}\nThe full log is {self._run.log}.{resume}", file=self._err)

    def _report(self) -> str:
        """A report that cannot be written must not hide how the run ended."""
        try:
            return f"{write_report(self._run).name}, "
        except (ArenaError, OSError) as error:
            print(f"warning: no report: {error}", file=self._err)
            return ""

    def _uncaught(self, kind: type[BaseException], error: BaseException, frames: TracebackType | None) -> None:
        self.fail(error)
        sys.exit(128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1)

    def _stop(self) -> None:
        self._done.set()
        self._follower.join()
        self._bar.close()

    def _follow(self) -> None:
        while True:
            last = self._done.wait(_POLL_SECONDS)
            for path, show in ((self._run.metrics, self._show), (self._run.status, self._announce)):
                for line in scan_lines(path, self._offsets[path]):
                    self._offsets[path] = line.end
                    show(line.parse())
            if last:
                return
            self._bar.refresh()

    def _announce(self, row: console.Row) -> None:
        self._bar.clear()
        print(row["text"], file=self._out)

    def _show(self, row: console.Row) -> None:
        lines = [console.step_line(row, self._total, self._shown)] if "timing_s/step" in row else []
        for topic, text in (*console.warnings(row), *self._collapse.warnings(row)):
            if topic not in self._warned:
                self._warned.add(topic)
                lines.append(f"warning: {text}")
        if "val/count/episodes" in row:
            lines.append(console.validation_line(row))
        self._bar.set_description_str("training", refresh=False)
        self._bar.clear()
        print("\n".join(lines), file=self._out)
        self._bar.update(row["step"] - self._bar.n)
