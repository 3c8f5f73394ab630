"""The HTML pages. Each is one file that draws its own data, and all share a frame, a style, tables and charts."""

import base64
import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Page:
    title: str
    body: str
    scripts: tuple[str, ...]
    """`body` and these are the names of files in this folder."""

    @property
    def opening(self) -> str:
        """A pattern for how every release has begun this page."""
        return rf"<!doctype html>.{{0,200}}default-src 'none'.{{0,200}}<title>{self.title}</title>"

    def render(self, data: Mapping[str, Any], served: bool = False) -> str:
        """Return the page. Only one that is `served` may load anything, and only from its own server."""
        library = _read("vendor/chart.umd.min.js").partition("//# sourceMappingURL")[0]
        ours = map(_read, ["common.js", "curves.js", "figures.js", *self.scripts])
        script = "\n".join([library, '(() => {"use strict";', *ours, "})();"])
        # Only our own script may run, and the data holds no "<" that could end its element.
        parts = {
            "DIGEST": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            "CONNECT": "'self'" if served else "'none'",
            "TITLE": self.title,
            "STYLE": _read("page.css"),
            "BODY": _read(self.body),
            "SCRIPT": script,
            "DATA": json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        }
        return re.sub(f"@({'|'.join(parts)})@", lambda found: parts[found[1]], _read("page.html"))


RUN_PAGE = Page("verl-arena", "run.html", ("logs.js", "query.js", "cards.js", "group.js", "browser.js", "run.js"))
COMPARISON_PAGE = Page("Comparison", "comparison.html", ("comparison.js",))


def _read(name: str) -> str:
    return (Path(__file__).parent / name).read_text("utf-8")
