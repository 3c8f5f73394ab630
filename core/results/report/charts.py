"""Which metrics share a chart."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

MAX_POINTS = 300
# (section, pattern): a key's `title` names its chart, and its `line` its curve. The first that matches counts.
_LAYOUT = (
    ("Outcome", r"(?P<line>train|val)/(?P<title>acc|score|tokens)"),
    ("Outcome", r"val/seating/(?P<line>[^/]+)/(?P<title>acc)"),
    ("Policies", r"policy/(?P<line>[^/]+)/(?P<title>reward|grad_norm|entropy|signal|logprob_gap|lr|kl_loss)"),
    ("Policies", r"(?P<title>distance)/(?P<line>.+)"),
    ("Policies", r"(?P<title>critic/vf_loss)"),
    ("Roles", r"role/(?P<line>[^/]+)/(?P<title>acc|reward|tokens|truncated|reward/.+)"),
    ("Cost", r"(?P<title>timing_s)/(?P<line>step|gen|update_actor)"),
    ("Cost", r"(?P<title>cost/.+|perf/throughput)"),
    (None, r"(val/)?(policy|role|seating|source|count|cost|train|critic)/.*|step|credit/.+/standard_error"),
    (None, r"(timing_s|timing_per_token_ms|perf)/.*"),
    ("The recipe's own", r"(?P<title>(val/)?credit)/(?P<line>[^/]+)"),
    # Figures named A/B/NAME share the chart A/B.
    ("The recipe's own", r"(?P<title>(val/)?(?!val/|credit/)[^/]+/[^/]+)/(?P<line>[^/]+)"),
    ("The recipe's own", r"(?:(?P<line>val)/)?(?P<title>.+)"),
)
_SECTIONS = ("Outcome", "The recipe's own", "Policies", "Roles", "Cost")


def charts(rows: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    found: dict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
    keys = dict.fromkeys(key for row in rows for key in row)
    for key in keys:
        section, title, line = _place(key)
        points = [(row["step"], row[key]) for row in rows if row.get(key) is not None]
        if section and points:
            found[section, title][line] = _thinned(points)
    listed = [
        {"section": section, "title": title, "lines": sorted(lines.items())}
        for (section, title), lines in found.items()
    ]
    return sorted(listed, key=lambda chart: _SECTIONS.index(str(chart["section"])))


def _place(key: str) -> tuple[str | None, str, str]:
    """A metric's section, chart and curve. One without a section is not drawn."""
    for section, pattern in _LAYOUT:
        if match := re.fullmatch(pattern, key, re.DOTALL):
            names = match.groupdict()
            return section, names.get("title", ""), names.get("line") or "train"
    return None, "", ""


def _thinned(points: list[tuple[int, float]]) -> list[tuple[int, float]]:
    """Means of neighbours, each at its last step."""
    size = math.ceil(len(points) / MAX_POINTS)
    runs = (points[start : start + size] for start in range(0, len(points), size))
    return [(run[-1][0], float(f"{fmean(value for _, value in run):.5g}")) for run in runs]
