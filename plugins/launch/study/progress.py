"""A study's console: a line for each run that ends, and the time that is left."""

import contextlib
import functools
import time
from collections.abc import Sequence

from tqdm import tqdm

from verl_arena.errors import ArenaError
from verl_arena.hydra_config.arms import share_done
from verl_arena.plugins.launch.study.jobs import Job
from verl_arena.plugins.launch.terminal import divert_output
from verl_arena.results.collapse import CollapseWatch
from verl_arena.results.headline_metric import headline_metric
from verl_arena.results.report import write_report
from verl_arena.storage.study_folder import StudyFolder
from verl_arena.utils.progress import Display


class Progress:
    """Follows the study's journal. Once it is made, the output of verl, Ray and vLLM goes to the study's log."""

    def __init__(self, folder: StudyFolder, jobs: Sequence[Job], metric: str | None) -> None:
        self._folder = folder
        self._total = len(jobs)
        self._metric = metric
        self._unfinished = {job.run.path: job for job in jobs if not job.finished}
        self._warned_arms = set[str]()
        self._first: tuple[float, float] | None = None
        """The time at which the first run began, and the runs that were done by then."""
        self.out, self.err = divert_output(folder.log)
        self._display = Display(self._describe, self.err, self.out)
        self.say = self._display.say
        self.close = self._display.close

    def failed(self, job: Job, reason: str) -> None:
        del self._unfinished[job.run.path]
        self._report(job, f"FAILED: {reason}")

    def catch_up(self) -> None:
        """Report the runs that have ended since the last call."""
        for path in self._folder.recorded("ended"):
            # The display's thread calls this too, and only one of them gets the job.
            if job := self._unfinished.pop(path, None):
                self._report_result(job)

    def _report(self, job: Job, outcome: str) -> None:
        self.say(f"{self._count()}  {job}: {outcome}")
        # A report that cannot be written must not end the study.
        with contextlib.suppress(ArenaError, OSError):
            write_report(job.run)

    def _report_result(self, job: Job) -> None:
        """Show the run's score, and warn of a collapse once for each arm."""
        rows = job.run.read_metrics()
        metric = self._metric or headline_metric([job.run])
        values = [row[metric] for row in rows if row.get(metric) is not None]
        score = f"{values[-1]:.3f}" if values else "not logged"
        self._report(job, f"{metric} {score} at step {rows[-1]['step']}{self._time_left(self._done)}")
        watch = CollapseWatch()
        warnings = [text for row in rows for _, text in watch.warnings(row)]
        if warnings and job.arm not in self._warned_arms:
            self._warned_arms.add(job.arm)
            self.say(f"warning: {job}: {warnings[0]}")

    def _describe(self) -> str:
        self.catch_up()
        job = next(filter(None, map(self._unfinished.get, self._folder.recorded("began"))), None)
        if job is None:
            return f"{self._count()}  starting Ray and the workers"
        metrics = job.run.metrics
        share = _share_done(job, metrics.exists() and metrics.stat().st_size)
        done = self._done + share
        self._first = self._first or (time.monotonic(), done)
        return f"{self._count()}  {job}: {share:.0%}{self._time_left(done)}"

    @property
    def _done(self) -> int:
        return self._total - len(self._unfinished)

    def _count(self) -> str:
        return f"{self._done:>{len(str(self._total))}}/{self._total}"

    def _time_left(self, done: float) -> str:
        if not self._first or not self._first[1] < done < self._total:
            return ""
        since, done_then = self._first
        seconds_a_run = (time.monotonic() - since) / (done - done_then)
        return f" | {tqdm.format_interval(seconds_a_run * (self._total - done))} left"


@functools.lru_cache(maxsize=1)
def _share_done(job: Job, metrics_bytes: int) -> float:
    """Read the run's metrics again only when they have grown."""
    return share_done(job.run.read_metrics(), job.total_steps, job.settings.arena.token_budget)
