"""A self-contained HTML page, which draws its own data with the report's tables and charts."""

import base64
import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any


def opening(title: str) -> str:
    """Return a pattern for how our pages with this title begin."""
    return rf"<!doctype html>.{{0,200}}default-src 'none'.{{0,200}}<title>{title}</title>"


def render(template: str, scripts: Sequence[str], data: Mapping[str, Any]) -> str:
    """Fill a template. It and the scripts are the names of files in this folder."""
    library = _read("vendor/chart.umd.min.js").partition("//# sourceMappingURL")[0]
    ours = map(_read, ["common.js", "curves.js", *scripts])
    script = "\n".join([library, '(() => {"use strict";', *ours, "})();"])
    # Only our own script may run, and the data holds no "<" that could end its element.
    parts = {
        "DIGEST": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "STYLE": _read("page.css"),
        "SCRIPT": script,
        "DATA": json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    }
    return re.sub(f"@({'|'.join(parts)})@", lambda found: parts[found[1]], _read(template))


def _read(name: str) -> str:
    return (Path(__file__).parent / name).read_text("utf-8")
