"""A run as one self-contained HTML page."""

import base64
import hashlib
import json
from importlib import resources
from pathlib import Path

from verl_arena.errors import ArenaError
from verl_arena.results.change import change_line
from verl_arena.results.console import before_and_after
from verl_arena.results.report.charts import charts
from verl_arena.results.report.episodes import sample_episodes
from verl_arena.storage.run_folder import RunFolder


def write_report(run: RunFolder, output: Path | None = None) -> Path:
    if not run.metrics.is_file():
        raise ArenaError(f"{run.path} is not a run folder: it has no {run.metrics.name}.")
    try:
        rows = run.read_metrics()
        data = {
            "name": run.path.resolve().name,
            "steps": max((row["step"] for row in rows), default=0),
            "scores": [*before_and_after(rows), *filter(None, [change_line(run)])],
            "charts": charts(rows),
            **sample_episodes(run),
        }
    except (ValueError, KeyError, TypeError) as error:
        raise ArenaError(f"The logs in {run.path} are damaged: {error!r}") from None
    page, style, script = (
        (resources.files(__name__) / f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    # Only our own script may run, and the data holds no "<" that could end its element.
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    parts = {"DIGEST": digest, "STYLE": style, "SCRIPT": script, "DATA": json.dumps(data).replace("<", "\\u003c")}
    for name, text in parts.items():
        page = page.replace(f"@{name}@", text, 1)
    (output := output or run.report).write_text(page, encoding="utf-8")
    return output
