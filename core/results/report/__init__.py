"""A run as one self-contained HTML page."""

import base64
import hashlib
import json
import re
from importlib import resources
from pathlib import Path
from typing import Any

from verl_arena.errors import ArenaError
from verl_arena.results.change import change_line
from verl_arena.results.console import failure_lines
from verl_arena.results.report.bands import figures_by_step
from verl_arena.results.report.charts import charts
from verl_arena.results.report.episodes import sample_episodes
from verl_arena.results.report.headline import headline
from verl_arena.storage.run_folder import RunFolder
from verl_arena.utils.files import replace_text, require_own, write_output
from verl_arena.utils.notices import listening, notice

_SCRIPTS = ("common.js", "curves.js", "browser.js", "page.js")
_OPENING = r"<!doctype html>.{0,200}default-src 'none'.{0,200}<title>verl-arena</title>"


def write_report(run: RunFolder, output: Path | None = None) -> Path:
    if not run.metrics.is_file():
        raise ArenaError(f"{run.path} is not a run folder: it has no {run.metrics.name}.")
    require_own(output or run.report, "report", _OPENING)
    heard: list[str] = []
    try:
        with listening(heard.append):
            data = _data(run)
    except (ValueError, KeyError, TypeError) as error:
        raise ArenaError(f"The logs in {run.path} are damaged: {error!r}") from None
    data["notes"] = [line.removeprefix("note: ") for line in dict.fromkeys(heard)]
    for text in data["notes"]:
        notice(text)
    if output:
        write_output(output, _page(data))
    else:
        replace_text(run.report, _page(data))
    return output or run.report


def _data(run: RunFolder) -> dict[str, Any]:
    rows = run.read_metrics()
    train, val = (figures_by_step(run, split) for split in ("train", "val"))
    ratings = run.last_ratings()
    return {
        "name": run.path.resolve().name,
        "steps": max((row["step"] for row in rows), default=0),
        "headline": headline(rows, val),
        "change": change_line(run),
        "failures": list(failure_lines(rows)),
        "charts": charts(rows, train, val),
        "ratings": json.loads(ratings.read_text()) if ratings else None,
        **sample_episodes(run),
    }


def _page(data: dict[str, Any]) -> str:
    def read(name: str) -> str:
        return (resources.files(__name__) / name).read_text("utf-8")

    library = read("vendor/chart.umd.min.js").partition("//# sourceMappingURL")[0]
    script = "\n".join([library, '(() => {"use strict";', *map(read, _SCRIPTS), "})();"])
    # Only our own script may run, and the data holds no "<" that could end its element.
    parts = {
        "DIGEST": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "STYLE": read("page.css"),
        "SCRIPT": script,
        "DATA": json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    }
    return re.sub(f"@({'|'.join(parts)})@", lambda found: parts[found[1]], read("page.html"))
