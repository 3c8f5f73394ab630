"""A run's page as a web app, which reads the run folder as it grows.

No part of a request becomes a path. A log is found by its id among those that the folder lists.
"""

import functools
import json
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse
from starlette.middleware.trustedhost import TrustedHostMiddleware

from verl_arena.errors import ArenaError
from verl_arena.results.logged import cached_reader
from verl_arena.results.report.packing import all_logs, describe
from verl_arena.results.report.page import RUN_PAGE
from verl_arena.results.report.problems import details_of, stored_problems
from verl_arena.results.report.summary import name_of, noting_damage, require_run, summary_of
from verl_arena.storage.run_folder import RunFolder
from verl_arena.utils.json_lines import is_compressed

_HEADERS = {"Cache-Control": "no-store", "Cross-Origin-Resource-Policy": "same-origin", "X-Frame-Options": "DENY"}


def view_app(run: RunFolder) -> FastAPI:
    require_run(run)
    _require_inside(run, _all_files(run))
    app = FastAPI(openapi_url=None)
    # Another site could point a name of its own at 127.0.0.1, and read the run through the user's browser.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    page = RUN_PAGE.render({"name": name_of(run)}, served=True)
    read = cached_reader()
    notes: dict[str, None] = {}
    summary_lock, problems_lock = threading.Lock(), threading.Lock()

    @functools.lru_cache(maxsize=2)
    def problems_of(split: str, changed: int) -> dict[str, dict[str, str]]:
        return {problem["id"]: details_of(problem) for problem in stored_problems(run, split)}

    def reply(content: Any, status: int = 200) -> JSONResponse:
        return _AsciiResponse(content, status, _HEADERS)

    @app.exception_handler(ArenaError)
    @app.exception_handler(OSError)
    def explain(request: Request, error: Exception) -> JSONResponse:
        return reply({"detail": str(error)}, 409)

    @app.get("/")
    def index() -> HTMLResponse:
        return HTMLResponse(page, headers=_HEADERS)

    @app.get("/logs")
    def logs() -> JSONResponse:
        """List the logs. The `version` changes whenever the summary would."""
        listed = [
            describe(log) | {"compressed": is_compressed(log.path), "version": str(log.path.lstat().st_mtime_ns)}
            for log in all_logs(run)
        ]
        sources = filter(None, [run.metrics, run.last_ratings()])
        return reply({"logs": listed, "version": str([path.stat().st_mtime_ns for path in sources])})

    @app.get("/logs/{name}")
    def log(name: str) -> FileResponse:
        path = next((log.path for log in all_logs(run) if log.id == name), None)
        if not path:
            raise HTTPException(404, f"The run has no log {name}.")
        _require_inside(run, [path])
        return FileResponse(path, media_type="application/octet-stream", headers=_HEADERS)

    @app.get("/summary")
    def summary() -> JSONResponse:
        _require_inside(run, _all_files(run))
        with summary_lock, noting_damage(run, notes):
            found = summary_of(run, read)
            return reply(found | {"remarks": [*found["remarks"], *notes]})

    @app.get("/problem")
    def problem(split: Literal["train", "val"], id: str) -> JSONResponse:
        path = run.problems_file(split)
        _require_inside(run, [path])
        with problems_lock:
            return reply(problems_of(split, path.stat().st_mtime_ns).get(id, {}) if path.exists() else {})

    return app


class _AsciiResponse(JSONResponse):
    def render(self, content: Any) -> bytes:
        """Escape all that is not ASCII, since a text may hold half of a surrogate pair, which UTF-8 cannot."""
        return json.dumps(content).encode()


def _all_files(run: RunFolder) -> list[Path]:
    others = [run.metrics, run.last_ratings(), run.problems_file("train"), run.problems_file("val")]
    return [*filter(None, others), *(log.path for log in all_logs(run))]


def _require_inside(run: RunFolder, paths: Iterable[Path]) -> None:
    folder = run.path.resolve()
    for path in paths:
        if not path.resolve().is_relative_to(folder):
            raise ArenaError(
                f"{path} is a link that leaves the run folder, and view serves nothing from outside. "
                "Copy the file into the folder, or use verl-arena report."
            )
