"""A study's console: a line for each run that ends, and the time that is left."""

import contextlib
import threading
import time
from collections.abc import Sequence

from tqdm import tqdm

from verl_arena.errors import ArenaError
from verl_arena.plugins.launch.study.jobs import Job
from verl_arena.plugins.launch.terminal import divert_output
from verl_arena.results.collapse import CollapseWatch
from verl_arena.results.console import printable
from verl_arena.results.report import write_report
from verl_arena.storage.study_folder import StudyFolder
from verl_arena.utils.progress import LINE_SECONDS

_POLL_SECONDS = 1.0


class Progress:
    """From its making on, upstream's output goes to the study's log."""

    def __init__(self, folder: StudyFolder, jobs: Sequence[Job], metric: str) -> None:
        self._folder = folder
        self._jobs = {job.run.path: job for job in jobs}
        self._metric = metric
        self._over = {job for job in jobs if job.finished}
        self._warned = set[str]()
        self.out, self.err = divert_output(folder.log)
        self._lock = threading.RLock()
        self._first: tuple[float, float] | None = None
        """The time at which the first run began, and the runs that were done by then."""
        self._said_at = time.monotonic()
        layout = "{percentage:3.0f}%|{bar:20}| {desc}"
        self._bar = tqdm(total=len(jobs), bar_format=layout, file=self.err, disable=None, leave=False)
        self._stopping = threading.Event()
        self._follower = threading.Thread(target=self._follow, daemon=True)
        self._follower.start()

    def say(self, text: str) -> None:
        with self._lock:
            self._bar.clear()
            print(text, file=self.out)
            self._said_at = time.monotonic()

    def failed(self, job: Job, reason: str) -> None:
        with self._lock:
            self._end(job)
            self.say(f"{self._count()}  {printable(str(job))}: FAILED: {reason}")

    def catch_up(self) -> None:
        """With what the trainer has recorded."""
        with self._lock:
            for path in self._folder.recorded("ended"):
                job = self._jobs[path]
                if job not in self._over:
                    self._end(job)
                    self.say(f"{self._count()}  {printable(str(job))}: {self._outcome(job)}{self._time_left(0.0)}")
                    self._warn_of_collapse(job)

    def close(self) -> None:
        self._stopping.set()
        self._follower.join()
        self._bar.close()

    def _end(self, job: Job) -> None:
        self._over.add(job)
        # A report that cannot be written must not end the study.
        with contextlib.suppress(ArenaError, OSError):
            write_report(job.run)

    def _warn_of_collapse(self, job: Job) -> None:
        """Once for each arm."""
        watch = CollapseWatch()
        warnings = [text for row in job.run.read_metrics() for _, text in watch.warnings(row)]
        if warnings and job.arm not in self._warned:
            self._warned.add(job.arm)
            self.say(f"warning: {printable(str(job))}: {warnings[0]}")

    def _follow(self) -> None:
        while not self._stopping.wait(_POLL_SECONDS):
            with self._lock:
                self.catch_up()
                self._show_current()

    def _show_current(self) -> None:
        running = [self._jobs[path] for path in self._folder.recorded("began") if self._jobs[path] not in self._over]
        share = 0.0
        text = "starting Ray and the workers"
        if running:
            share = running[-1].share_done()
            self._first = self._first or (time.monotonic(), len(self._over) + share)
            text = f"{printable(str(running[-1]))}: {share:.0%}{self._time_left(share)}"
        if not self._bar.disable:
            self._bar.n = len(self._over) + share
            self._bar.set_description_str(text)
        elif time.monotonic() - self._said_at >= LINE_SECONDS:
            self.say(f"{self._count()}  {text}")

    def _count(self) -> str:
        total = str(len(self._jobs))
        return f"{len(self._over):>{len(total)}}/{total}"

    def _outcome(self, job: Job) -> str:
        rows = job.run.read_metrics()
        values = [row[self._metric] for row in rows if row.get(self._metric) is not None]
        score = f"{values[-1]:.3f}" if values else "not logged"
        return f"{self._metric} {score} at step {rows[-1]['step']}"

    def _time_left(self, share: float) -> str:
        done = len(self._over) + share
        if not self._first or done <= self._first[1] or done >= len(self._jobs):
            return ""
        since, done_then = self._first
        seconds_a_run = (time.monotonic() - since) / (done - done_then)
        return f" | {tqdm.format_interval(seconds_a_run * (len(self._jobs) - done))} left"
