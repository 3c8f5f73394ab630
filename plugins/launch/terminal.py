"""The driver's console. verl, Ray and vLLM write to the run's log, and the console follows `metrics.jsonl`."""

import contextlib
import io
import os
import sys
import traceback
from pathlib import Path
from types import TracebackType
from typing import TextIO

from tqdm import tqdm

from verl_arena.errors import ArenaError
from verl_arena.plugins.failures import describe
from verl_arena.plugins.launch.preflight import Plan
from verl_arena.plugins.stopping import exit_status
from verl_arena.results import console
from verl_arena.results.collapse import CollapseWatch
from verl_arena.results.report import write_report
from verl_arena.results.time_left import TimeLeft
from verl_arena.results.validation_lines import before_and_after, validation_lines
from verl_arena.utils.files import replace_text
from verl_arena.utils.json_lines import scan_lines
from verl_arena.utils.notices import listen
from verl_arena.utils.progress import Display, Task, doing
from verl_arena.utils.secrets import masked


class _MaskedStream(io.TextIOWrapper):
    def __init__(self, descriptor: int) -> None:
        file = open(descriptor, "wb", closefd=False)  # noqa: SIM115
        super().__init__(file, errors="replace", line_buffering=True)

    def write(self, text: str) -> int:
        super().write(masked(text))
        return len(text)


def divert_output(log: Path) -> tuple[TextIO, TextIO]:
    """Send the process's output and errors to a log from now on, and return the console's two streams.

    Credentials are masked in all that Python writes to any of them, which includes what Ray relays from its workers.
    """
    sys.stdout.flush()
    sys.stderr.flush()
    out, err = (_MaskedStream(os.dup(fd)) for fd in (1, 2))
    # Descriptors, not `sys.stdout`: native code and child processes write there too.
    with log.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.stdout, sys.stderr = (_MaskedStream(fd) for fd in (1, 2))
    return out, err


class Terminal:
    def __init__(self, plan: Plan) -> None:
        run = self._run = plan.run
        self._total = plan.loop.total_steps
        self._shown = plan.arena.settings.arena.console
        self._time_left = TimeLeft(plan.step, self._total, plan.loop.val_every)
        self._warned = set[str]()
        self._noticed = set(plan.header)
        self._collapse = CollapseWatch()
        self._starting = Task("")
        self.out, self.err = divert_output(run.log)
        sys.excepthook = self._uncaught
        run.metrics.touch()
        replace_text(run.status, "")
        run.activity.unlink(missing_ok=True)
        self._offsets = {run.status: 0, run.metrics: run.metrics.stat().st_size}
        self._display = Display(self._catch_up, self.err, self.out)
        self.say = self._display.say
        self.say("\n".join(plan.header))
        listen(self._notice)

    def finish(self, note: str | None = None) -> None:
        self._stop()
        lines = ["", *([note] if note else []), *before_and_after(self._run, self._shown)]
        lines.append(f"results in {self._run.path}: {self._report()}metrics.jsonl, episodes/, verl.log")
        if checkpoints := self._run.checkpoints():
            lines.append(f"policies in {checkpoints[-1] / 'policies'}")
        print("\n".join(lines), file=self.out)

    def fail(self, error: BaseException) -> None:
        self._stop()
        # The log may be on the disk that is full.
        with contextlib.suppress(OSError):
            traceback.print_exception(error)
        self._report()
        checkpoints = self._run.checkpoints()
        resume = f" The same command resumes from {checkpoints[-1].name}." if checkpoints else ""
        print(f"\nverl-arena: {describe(error)}\nThe full log is {self._run.log}.{resume}", file=self.err)

    def _report(self) -> str:
        """A report that cannot be written must not hide how the run ended."""
        try:
            with doing("writing the report", stream=self.err):
                return f"{write_report(self._run).name}, "
        except (ArenaError, OSError) as error:
            print(f"warning: no report: {error}", file=self.err)
            return ""

    def _uncaught(self, kind: type[BaseException], error: BaseException, frames: TracebackType | None) -> None:
        self.fail(error)
        sys.exit(exit_status(error))

    def _stop(self) -> None:
        self._display.close()
        self._catch_up()

    def _catch_up(self) -> str:
        """Print what the run has logged since the last call, and return what it is doing now."""
        for path, show in ((self._run.metrics, self._show), (self._run.status, lambda row: self.say(row["text"]))):
            for line in scan_lines(path, self._offsets[path]):
                self._offsets[path] = line.end
                show(line.parse())
        activity = self._run.read_activity() or f"starting Ray ({self._starting.meter()})"
        seconds = self._time_left.seconds()
        left = f" | about {tqdm.format_interval(seconds)} left" if seconds else ""
        return f"{self._time_left.step}/{self._total} steps done | {console.printable(activity)}{left}"

    def _notice(self, line: str) -> None:
        if line not in self._noticed:
            self._noticed.add(line)
            self.say(line)

    def _show(self, row: console.Row) -> None:
        lines = [console.step_line(row, self._total, self._shown)] if "timing_s/step" in row else []
        for topic, text in (*console.warnings(row), *self._collapse.warnings(row)):
            if topic not in self._warned:
                self._warned.add(topic)
                lines.append(f"warning: {text}")
        if "val/count/episodes" in row:
            lines += validation_lines(self._run, row, self._shown)
        self._time_left.add(row)
        self.say("\n".join(lines))
