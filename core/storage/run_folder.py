"""The folder that a run writes: where each thing lives, and which checkpoints count."""

import itertools
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from verl_arena.errors import ArenaError, Stopped
from verl_arena.storage.episode_lines import problem_row, read_problem
from verl_arena.storage.manifest import MANIFEST, Manifest, size_faults
from verl_arena.types.episode import Episode
from verl_arena.types.problem import Problem
from verl_arena.utils.files import replace_text
from verl_arena.utils.json_lines import append_line, read_uncut, readable_rows, scan_lines, write_lines

RECIPE_STATE = "recipe"
LEAGUE_STATE = "league.json"
CRITIC = "critic"
"""These three are in a checkpoint."""
STARTING = "starting"

_CHECKPOINT = re.compile(r"global_step_\d+")
_OF_A_STEP = re.compile(r".+_\d+(\.json|\.jsonl|\.jsonl\.gz)?")
_LOG = re.compile(r"([a-z]+)_(\d+)\.jsonl(\.gz)?")
_OWN_CONFIG = re.compile(rb"^\s+trainer_mode: arena\s*$", re.MULTILINE)


@dataclass(frozen=True)
class Log:
    """One file of a step's episodes."""

    path: Path
    split: str
    """`train`, `val`, or a recipe's own, such as `pool`."""
    step: int
    of_failures: bool

    @property
    def id(self) -> str:
        """The log's name in a report. An episode's id adds its line, as in `train-4-17`."""
        return f"{'failed-' * self.of_failures}{self.split}-{self.step}"


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.config = self.path / "config.yaml"
        self.log = self.path / "verl.log"
        self.metrics = self.path / "metrics.jsonl"
        self.episodes = self.path / "episodes"
        self.failures = self.path / "failures"
        self.pairs = self.path / "pairs"
        self.league = self.path / "league"
        self.ratings = self.path / "ratings"
        self.status = self.path / "status.jsonl"
        self.lock = self.path / ".lock"
        self.stop = self.path / ".stop"
        self.activity = self.path / ".activity"
        self.loggers = self.path / "loggers.json"
        self.latest = self.path / "latest_checkpointed_iteration.txt"
        self._problems = self.path / "problems"
        self._owed = self.path / ".validating"
        self.report = self.path / "report.html"

    @classmethod
    def locate(cls, path: Path) -> tuple["RunFolder", Path]:
        """Find a run and a checkpoint with intact policies, from the path of either. A run stands for its last."""
        if (path / MANIFEST).is_file():
            run, checkpoint = cls(path.resolve().parent), path
        elif checkpoints := cls(path).checkpoints():
            run, checkpoint = cls(path), checkpoints[-1]
        else:
            raise ArenaError(f"{path} is neither a checkpoint nor a run folder with a complete one.")
        policies = {
            name: size for name, size in Manifest.read(checkpoint).files.items() if name.startswith("policies/")
        }
        for file, what in size_faults(checkpoint, policies):
            raise ArenaError(f"{file} {what}. Restore it, or name another checkpoint.")
        return run, checkpoint

    def require_own(self, step_folders: Iterable[str] = ()) -> None:
        """Refuse a folder that no run has made, if it holds anything that a run would replace or move."""
        if self.checkpoints() or (self.config.is_file() and _OWN_CONFIG.search(self.config.read_bytes())):
            return
        at_risk = [self.config]
        # A start that was killed before it saved its config has left the lock.
        if not self.lock.exists():
            at_risk += [self.metrics, self.status, self.report, self.loggers, self.latest, self._problems]
            at_risk += [self.path / "inputs" / "0", *self._written_by_step(step_folders)]
        for path in at_risk:
            if path.is_dir() or (path.is_file() and path.stat().st_size):
                raise ArenaError(
                    f"{self.path} is no verl-arena run folder, and a run would replace its "
                    f"{path.relative_to(self.path)}. Set trainer.default_local_dir to another folder."
                )

    def holds(self, checkpoint: Path | None) -> bool:
        """Tell whether a checkpoint is this run's own, and not one that it only starts from."""
        return checkpoint is not None and checkpoint.parent.resolve() == self.path.resolve()

    def config_until(self, step: int) -> Path:
        """Return where a resume after this step keeps the config that had trained the run so far."""
        return self.path / "previous" / f"config_until_step_{step}.yaml"

    def config_at(self, step: int) -> Path:
        """Return the config under which a step was trained."""
        kept = self.path.glob("previous/config_until_step_*.yaml")
        return min((path for path in kept if step_in(path) >= step), key=step_in, default=self.config)

    def checkpoint(self, step: int) -> Path:
        return self.path / f"global_step_{step}"

    def checkpoints(self) -> list[Path]:
        """The complete ones, oldest first."""
        return [path for path in self.checkpoint_folders() if (path / MANIFEST).is_file()]

    def checkpoint_folders(self) -> list[Path]:
        """Return all that have a checkpoint's name, oldest first."""
        found = (path for path in self.path.glob("global_step_*") if _CHECKPOINT.fullmatch(path.name))
        return sorted(found, key=step_in)

    def snapshot(self, step: int) -> Path:
        """It holds a folder for each policy."""
        return self.league / f"step_{step}"

    def versions(self) -> dict[int, Path]:
        """By step, oldest first: the folders of policies that the snapshots and the checkpoints have."""
        found = {step_in(path): path / "policies" for path in self.checkpoints()}
        found |= {step_in(path): path for path in self.league.glob("step_*")}
        return dict(sorted(found.items()))

    def last_ratings(self) -> Path | None:
        return max(self.ratings.glob("step_*.json"), key=step_in, default=None)

    def problems_file(self, split: str) -> Path:
        return self._problems / f"{split}.jsonl"

    def write_problems(self, split: str, problems: Iterable[Problem]) -> None:
        write_lines(self.problems_file(split), map(problem_row, problems))

    def has_problems(self) -> bool:
        return self._problems.is_dir()

    def read_problems(self, split: str) -> list[Problem]:
        path = self.problems_file(split)
        try:
            rows = read_uncut(path)
        except (FileNotFoundError, ValueError):
            raise ArenaError(f"{path} is missing or cut short. Restore it, or name the problems anew.") from None
        return list(map(read_problem, rows))

    def write_episodes(self, split: str, step: int, episodes: Sequence[Episode]) -> None:
        """Log a step's episodes and their preference pairs."""
        name = _file_of(split, step)
        write_lines(self.episodes / f"{name}.gz", ({"step": step, **episode.to_json()} for episode in episodes))
        # Logs were not always compressed, and a resumed run may validate a step again.
        (self.episodes / name).unlink(missing_ok=True)
        if pairs := [pair.to_json() for episode in episodes for pair in episode.pairs]:
            write_lines(self.pairs / name, pairs)

    def episode_logs(self, split: str | None = None) -> list[Log]:
        """Return the logs of one split, or of all, oldest first."""
        return [log for log in _logs_in(self.episodes, of_failures=False) if split in (None, log.split)]

    def failure_logs(self) -> list[Log]:
        return _logs_in(self.failures, of_failures=True)

    def write_failures(self, split: str, step: int, episodes: Sequence[Episode]) -> Path:
        """Append those of the episodes that failed, with their tracebacks, to the step's file. Return its path."""
        path = self.failures / _file_of(split, step)
        for episode in episodes:
            if episode.failure:
                append_line(path, {"step": step, **episode.to_json()})
        return path

    def announce(self, text: str) -> None:
        """Have the console show a line."""
        append_line(self.status, {"text": text})

    def write_activity(self, text: str) -> None:
        """What the trainer is doing, for the console."""
        replace_text(self.activity, text)

    def read_activity(self) -> str:
        try:
            return self.activity.read_text(encoding="utf-8")
        except OSError:
            return ""

    def has_begun(self) -> bool:
        """Whether this start of the run is past loading, and so may have something to save."""
        return not (self.read_activity() or STARTING).startswith(STARTING)

    def check_stop(self) -> None:
        """Raise if the driver has asked the run to stop."""
        if self.stop.exists():
            raise Stopped(self.stop.read_text() or "stopped by SIGTERM.")

    def owe_validation(self, step: int | None) -> None:
        """A step's validation has begun, or with None has ended. One that is cut off is made up for on resuming."""
        if step is None:
            self._owed.unlink(missing_ok=True)
        else:
            replace_text(self._owed, str(step))

    def owes_validation(self, step: int) -> bool:
        return self._owed.exists() and self._owed.read_text() == str(step)

    def append_metrics(self, step: int, metrics: Mapping[str, float]) -> None:
        append_line(self.metrics, {"step": step, **metrics})

    def read_metrics(self) -> list[dict[str, Any]]:
        return list(readable_rows(self.metrics, "step")) if self.metrics.exists() else []

    def rewind(self, step: int | None, step_folders: Iterable[str] = ()) -> Path | None:
        """Move what was written after a step, or with None all results, to a new folder in `previous/`. Returns it.

        `step_folders` are the recipe's own, whose files have their step in their names.
        """
        last = -1 if step is None else step
        rows = self.read_metrics()
        kept = [row for row in rows if row["step"] <= last]
        later = [path for path in self._written_by_step(step_folders) if step_in(path) > last]
        aside = None
        is_damaged = self.metrics.exists() and sum(1 for _ in scan_lines(self.metrics)) > len(rows)
        if later or len(kept) < len(rows) or is_damaged:
            aside = new_previous(self.path)
            write_lines(aside / self.metrics.name, rows[len(kept) :])
            if is_damaged:
                shutil.copy(self.metrics, aside / "metrics_damaged.jsonl")
            if step is None:
                later += [path for path in (self.config, self._problems, self.report, self.latest) if path.exists()]
            for path in later:
                target = aside / path.relative_to(self.path)
                target.parent.mkdir(parents=True, exist_ok=True)
                path.rename(target)
        write_lines(self.metrics, kept)
        if step is not None and self.latest.exists():
            replace_text(self.latest, str(step))
        if not self.owes_validation(last):
            self.owe_validation(None)
        return aside

    def _written_by_step(self, step_folders: Iterable[str]) -> list[Path]:
        found = self.checkpoint_folders()
        own = {self.episodes, self.failures, self.pairs, self.league, self.ratings}
        for folder in own:
            found += (path for path in folder.glob("[!.]*") if _OF_A_STEP.fullmatch(path.name))
        for folder in {self.path / name for name in step_folders} - own:
            found += folder.glob("[!.]*")
        return found


def _file_of(split: str, step: int) -> str:
    return f"{split}_{step:06d}.jsonl"


def _logs_in(folder: Path, of_failures: bool) -> list[Log]:
    """Return a folder's logs by step. A log that is there both compressed and unpacked counts once."""
    logs = {}
    for path in sorted(folder.glob("*.jsonl*")):
        if named := _LOG.fullmatch(path.name):
            split, step = named[1], int(named[2])
            logs[step, split] = Log(path, split, step, of_failures)
    return [logs[key] for key in sorted(logs)]


def new_previous(folder: Path) -> Path:
    """Return an unused path for what a start in this folder replaces."""
    candidates = (folder / "previous" / str(number) for number in itertools.count(1))
    return next(path for path in candidates if not path.exists())


def is_whole_model(policy: Path) -> bool:
    """Of a policy's folder, which otherwise holds an adapter."""
    return (policy / "config.json").is_file()


def step_in(path: Path) -> int:
    digits = re.search(r"_(\d+)", path.name)
    return int(digits[1]) if digits else -1
