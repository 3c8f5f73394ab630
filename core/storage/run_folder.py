"""The folder that a run writes: where each thing lives, and which checkpoints count."""

import itertools
import json
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from verl_arena.episode import Episode
from verl_arena.errors import ArenaError, Stopped
from verl_arena.problem import Problem
from verl_arena.utils.files import written_aside
from verl_arena.utils.json_lines import append_line, read_lines, readable_rows, scan_lines, write_lines

FORMAT = 2
"""The newest that can be read. It adds `Manifest.bases`, and policies that are whole models."""
MANIFEST = "manifest.json"
RECIPE_STATE = "recipe"
STARTING = "starting"


@dataclass(frozen=True)
class Manifest:
    """Written last into a checkpoint."""

    step: int
    base: str
    data: str
    """A fingerprint of the training problems."""
    updates: dict[str, int]
    """By policy: how far it is along its learning-rate schedule."""
    format: int = 1
    bases: dict[str, str] = field(default_factory=dict)
    """By policy: its model, where that is not `base`."""

    def base_of(self, policy: str) -> str:
        return self.bases.get(policy, self.base)

    def to_json(self) -> dict[str, Any]:
        """What needs no later format stays readable by the releases that know only the first."""
        return {name: value for name, value in asdict(self).items() if name != "bases" or self.format > 1}

    @classmethod
    def read(cls, checkpoint: Path) -> "Manifest":
        try:
            fields = json.loads((checkpoint / MANIFEST).read_text(encoding="utf-8"))
            if fields["format"] > FORMAT:
                raise ArenaError(f"{checkpoint} has format {fields['format']}, from a newer verl-arena. Upgrade.")
            return cls(**fields)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise ArenaError(f"{checkpoint} is not a complete verl-arena checkpoint: {error}") from None


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.config = self.path / "config.yaml"
        self.log = self.path / "verl.log"
        self.metrics = self.path / "metrics.jsonl"
        self.episodes = self.path / "episodes"
        self.pairs = self.path / "pairs"
        self.league = self.path / "league"
        self.ratings = self.path / "ratings"
        self.status = self.path / "status.jsonl"
        self.lock = self.path / ".lock"
        self.stop = self.path / ".stop"
        self.activity = self.path / ".activity"
        self.loggers = self.path / "loggers.json"
        self._owed = self.path / ".validating"
        self.report = self.path / "report.html"

    @classmethod
    def locate(cls, path: Path) -> tuple["RunFolder", Path]:
        """A run and a checkpoint, from the path of either. A run stands for its last checkpoint."""
        if (path / MANIFEST).is_file():
            return cls(path.resolve().parent), path
        run = cls(path)
        if not run.checkpoints():
            raise ArenaError(f"{path} is neither a checkpoint nor a run folder with a complete one.")
        return run, run.checkpoints()[-1]

    def checkpoint(self, step: int) -> Path:
        return self.path / f"global_step_{step}"

    def checkpoints(self) -> list[Path]:
        """The complete ones, oldest first."""
        found = (path for path in self.path.glob("global_step_*") if re.fullmatch(r"global_step_\d+", path.name))
        return sorted((path for path in found if (path / MANIFEST).is_file()), key=step_in)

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

    def write_problems(self, split: str, problems: Iterable[Problem]) -> None:
        rows = ({name: value for name, value in asdict(problem).items() if name != "place"} for problem in problems)
        write_lines(self.path / "problems" / f"{split}.jsonl", rows)

    def read_problems(self, split: str) -> list[Problem]:
        rows = read_lines(self.path / "problems" / f"{split}.jsonl")
        return [Problem(**{**row, "context": tuple(row["context"])}) for row in rows]

    def write_episodes(self, split: str, step: int, episodes: Sequence[Episode]) -> None:
        name, rows = f"{split}_{step:06d}.jsonl", ({"step": step, **episode.to_json()} for episode in episodes)
        write_lines(self.episodes / name, rows)
        if pairs := [pair.to_json() for episode in episodes for pair in episode.pairs]:
            write_lines(self.pairs / name, pairs)

    def announce(self, text: str) -> None:
        """Have the console show a line."""
        append_line(self.status, {"text": text})

    def write_activity(self, text: str) -> None:
        """What the trainer is doing, for the console."""
        with written_aside(self.activity) as aside:
            aside.write_text(text, encoding="utf-8")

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
            self._owed.write_text(str(step))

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
        is_damaged = bool(rows) and sum(1 for _ in scan_lines(self.metrics)) > len(rows)
        if later or len(kept) < len(rows) or is_damaged:
            aside = self._new_previous()
            write_lines(aside / self.metrics.name, rows[len(kept) :])
            if is_damaged:
                shutil.copy(self.metrics, aside / "metrics_damaged.jsonl")
            if step is None:
                later += [path for path in (self.config, self.path / "problems") if path.exists()]
            for path in later:
                target = aside / path.relative_to(self.path)
                target.parent.mkdir(exist_ok=True)
                path.rename(target)
        write_lines(self.metrics, kept)
        if not self.owes_validation(last):
            self.owe_validation(None)
        return aside

    def _written_by_step(self, step_folders: Iterable[str]) -> list[Path]:
        found = list(self.path.glob("global_step_*"))
        for folder in {
            self.episodes,
            self.pairs,
            self.league,
            self.ratings,
            *(self.path / name for name in step_folders),
        }:
            found += folder.glob("[!.]*")
        return found

    def _new_previous(self) -> Path:
        candidates = (self.path / "previous" / str(number) for number in itertools.count(1))
        return next(path for path in candidates if not path.exists())


def is_whole_model(policy: Path) -> bool:
    """Of a policy's folder, which otherwise holds an adapter."""
    return (policy / "config.json").is_file()


def step_in(path: Path) -> int:
    digits = re.search(r"_(\d+)", path.name)
    return int(digits[1]) if digits else -1
