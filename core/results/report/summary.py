"""All that a run's page shows above its episodes: the verdict, the tables and the curves."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from verl_arena.errors import ArenaError
from verl_arena.results.change import changes_of
from verl_arena.results.console import Row, failure_lines
from verl_arena.results.logged import Logged, Reader
from verl_arena.results.report.charts import charts
from verl_arena.results.report.credit import credit_table
from verl_arena.results.report.headline import roles_above_the_team, validation_table, verdict
from verl_arena.results.report.sampling import logs_within
from verl_arena.storage.run_folder import RunFolder
from verl_arena.types.match import read_label
from verl_arena.utils.notices import listening

MAX_LOGS = 200
MAX_TEXT_BYTES = 2**27
"""Of each split's logs, which are read for the intervals."""
_FILTERS = {
    "role": r"(?:val/)?role/([^/]+)/tokens",
    "part": r"(?:val/)?role/[^/]+/reward/(.+)",
    "source": r"(?:train|val)/(?:source|file)/(.+)/score",
}


def summary_of(run: RunFolder, read: Reader) -> dict[str, Any]:
    rows = run.read_metrics()
    train, val = (_read_logs(run, split, read) for split in ("train", "val"))
    remarks = roles_above_the_team(val[max(val)]) if val else ()
    return {
        "steps": max((row["step"] for row in rows), default=0),
        "verdict": verdict(rows, val, changes_of(run, read)),
        "validation": validation_table(rows, val),
        "credit": credit_table(rows, list(train.values())),
        "remarks": [*remarks, *failure_lines(rows)],
        "charts": charts(rows, train, val),
        "ratings": _ratings(run),
        "filters": _filters(rows) | {"outcome": ["failed"] if run.failure_logs() else []},
    }


def name_of(run: RunFolder) -> str:
    """Return the folder's name. In a study that is a seed, and its arm comes before it."""
    path = run.path.resolve()
    return f"{path.parent.name}/{path.name}" if re.fullmatch(r"seed-\d+", path.name) else path.name


def require_run(run: RunFolder) -> None:
    if not run.metrics.is_file():
        raise ArenaError(f"{run.path} is not a run folder: it has no {run.metrics.name}.")


@contextmanager
def noting_damage(run: RunFolder, notes: dict[str, None]) -> Iterator[None]:
    """Collect the block's notices in `notes`, each once, and explain an error that a damaged log raises."""
    try:
        with listening(lambda line: notes.setdefault(line.removeprefix("note: "))):
            yield
    except (ValueError, KeyError, TypeError) as error:
        raise ArenaError(f"The logs in {run.path} are damaged: {error!r}") from None


def _read_logs(run: RunFolder, split: str, read: Reader) -> dict[int, Logged]:
    return {log.step: read(log) for log in logs_within(run.episode_logs(split), MAX_LOGS, MAX_TEXT_BYTES)}


def _ratings(run: RunFolder) -> dict[str, Any] | None:
    """Return the last ratings, with the step of each player that is a snapshot."""
    path = run.last_ratings()
    if not path:
        return None
    ratings = json.loads(path.read_text())
    return {**ratings, "stepOf": {player: read_label(player)[1] for player in ratings["players"]}}


def _filters(rows: Sequence[Row]) -> dict[str, list[str]]:
    """Return the names that the episodes can be filtered by, so that the page offers them before it has met them."""
    metrics = {metric for row in rows for metric in row}
    return {
        name: sorted({match[1] for metric in metrics if (match := re.fullmatch(pattern, metric, re.DOTALL))})
        for name, pattern in _FILTERS.items()
    }
