"""The folder that a study writes. Its runs are ordinary run folders below it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from verl_arena.errors import ArenaError
from verl_arena.storage.run_folder import RunFolder, new_previous
from verl_arena.utils.files import replace_text, require_own
from verl_arena.utils.json_lines import append_line, read_lines
from verl_arena.utils.notices import notice

_OPENING = r'\{\n  "claim": [^\n]*\n  "metric": [^\n]*\n  "runs": '


class StudyFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.manifest = self.path / "study.json"
        self.log = self.path / "verl.log"
        self.lock = self.path / ".lock"
        self.comparison = self.path / "comparison"
        """With `.json` and `.html`."""
        self._journal = self.path / ".journal.jsonl"

    def write_manifest(self, claim: str, metric: str | None, runs: Sequence[RunFolder]) -> None:
        """Make the folder this study's. An earlier study's comparison is kept in `previous/` if it has other runs."""
        require_own(self.manifest, "study", _OPENING)
        results = [path for path in map(self.comparison.with_suffix, (".json", ".html")) if path.exists()]
        if results and not self.manifest.exists():
            raise ArenaError(f"{results[0]} exists, and no study wrote it. Move it, or name another folder.")
        if results and not self._has_only(runs):
            aside = new_previous(self.path)
            aside.mkdir(parents=True)
            for path in results:
                path.rename(aside / path.name)
            notice(f"The comparison of the earlier study in this folder moved to {aside}.")
        names = [str(run.path.relative_to(self.path)) for run in runs]
        replace_text(self.manifest, json.dumps({"claim": claim, "metric": metric, "runs": names}, indent=2))

    def _has_only(self, runs: Sequence[RunFolder]) -> bool:
        """Tell whether all runs of the folder's earlier study are among these."""
        try:
            _, _, earlier = self.read_manifest()
        except ArenaError:
            return False
        return {run.path for run in earlier} <= {run.path for run in runs}

    def read_manifest(self) -> tuple[str, str | None, list[RunFolder]]:
        """The claim, the metric and the runs."""
        try:
            about: dict[str, Any] = json.loads(self.manifest.read_text(encoding="utf-8"))
            return about["claim"], about["metric"], [RunFolder(self.path / name) for name in about["runs"]]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise ArenaError(f"Cannot read {self.manifest}: {error!r}") from None

    # The trainer tells the driver through a journal which run it has reached.

    def clear_journal(self) -> None:
        replace_text(self._journal, "")

    def record(self, event: str, run: RunFolder) -> None:
        append_line(self._journal, {event: str(run.path)})

    def recorded(self, event: str) -> list[Path]:
        """The runs that have `began`, or `ended`."""
        return [Path(row[event]) for row in read_lines(self._journal) if event in row]
