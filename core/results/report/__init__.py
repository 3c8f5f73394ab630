"""A run as one self-contained HTML page."""

import json
from pathlib import Path
from typing import Any

from verl_arena.errors import ArenaError
from verl_arena.results.change import change_line
from verl_arena.results.console import failure_lines
from verl_arena.results.report.bands import values_by_step
from verl_arena.results.report.charts import charts
from verl_arena.results.report.episodes import sample_episodes
from verl_arena.results.report.headline import headline
from verl_arena.results.report.page import opening, render
from verl_arena.storage.run_folder import RunFolder
from verl_arena.types.match import read_label
from verl_arena.utils.files import replace_text, require_own, write_output
from verl_arena.utils.notices import listening, notice


def write_report(run: RunFolder, output: Path | None = None) -> Path:
    if not run.metrics.is_file():
        raise ArenaError(f"{run.path} is not a run folder: it has no {run.metrics.name}.")
    require_own(output or run.report, "report", opening("verl-arena"))
    heard: list[str] = []
    try:
        with listening(heard.append):
            data = _data(run)
    except (ValueError, KeyError, TypeError) as error:
        raise ArenaError(f"The logs in {run.path} are damaged: {error!r}") from None
    data["notes"] = [line.removeprefix("note: ") for line in dict.fromkeys(heard)]
    for text in data["notes"]:
        notice(text)
    page = render("page.html", ["browser.js", "page.js"], data)
    if output:
        write_output(output, page)
    else:
        replace_text(run.report, page)
    return output or run.report


def _data(run: RunFolder) -> dict[str, Any]:
    rows = run.read_metrics()
    train, val = (values_by_step(run, split) for split in ("train", "val"))
    return {
        "name": run.path.resolve().name,
        "steps": max((row["step"] for row in rows), default=0),
        "headline": headline(rows, val),
        "change": change_line(run),
        "failures": list(failure_lines(rows)),
        "charts": charts(rows, train, val),
        "ratings": _ratings(run),
        **sample_episodes(run),
    }


def _ratings(run: RunFolder) -> dict[str, Any] | None:
    """Return the last ratings, with the step of each player that is a snapshot."""
    path = run.last_ratings()
    if not path:
        return None
    ratings = json.loads(path.read_text())
    return {**ratings, "stepOf": {player: read_label(player)[1] for player in ratings["players"]}}
