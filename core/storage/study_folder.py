"""The folder that a study writes. Its runs are ordinary run folders below it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from verl_arena.errors import ArenaError
from verl_arena.storage.run_folder import RunFolder
from verl_arena.utils.files import written_aside
from verl_arena.utils.json_lines import append_line, read_lines


class StudyFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.manifest = self.path / "study.json"
        self.log = self.path / "verl.log"
        self.lock = self.path / ".lock"
        self.comparison = self.path / "comparison"
        """With `.json` and `.html`."""
        self._journal = self.path / ".journal.jsonl"

    def write_manifest(self, claim: str, metric: str, runs: Sequence[RunFolder]) -> None:
        names = [str(run.path.relative_to(self.path)) for run in runs]
        with written_aside(self.manifest) as aside:
            aside.write_text(json.dumps({"claim": claim, "metric": metric, "runs": names}, indent=2))

    def read_manifest(self) -> tuple[str, str, list[RunFolder]]:
        """The claim, the metric and the runs."""
        try:
            about: dict[str, Any] = json.loads(self.manifest.read_text(encoding="utf-8"))
            return about["claim"], about["metric"], [RunFolder(self.path / name) for name in about["runs"]]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise ArenaError(f"Cannot read {self.manifest}: {error!r}") from None

    # The trainer tells the driver through a journal which run it has reached.

    def clear_journal(self) -> None:
        self._journal.write_text("")

    def record(self, event: str, run: RunFolder) -> None:
        append_line(self._journal, {event: str(run.path)})

    def recorded(self, event: str) -> list[Path]:
        """The runs that have `began`, or `ended`."""
        return [Path(row[event]) for row in read_lines(self._journal) if event in row]
