"""Which metrics share a chart."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from verl_arena.results.console import Row
from verl_arena.results.intervals import estimate_of
from verl_arena.results.meanings import meaning_of
from verl_arena.results.measures import ByProblem

MAX_POINTS = 10_000
# (section, pattern): a key's `title` names its chart, and its `line` its curve. The first that matches counts.
_LAYOUT = (
    ("Outcome", r"(?P<line>train|val)/(?P<title>acc|score|tokens)"),
    ("Outcome", r"(?P<title>val/(?:role|seating))/(?P<line>[^/]+)/(?P<figure>acc)"),
    ("Outcome", r"(?P<title>(train|val)/(seat|against/[^/]+))/(?P<line>[^/]+)/(?P<figure>payoff|win)"),
    ("Outcome", r"(?P<title>count)/(?P<line>illegal_moves|overlong_games)"),
    ("Outcome", r"(?:(?P<line>val)/)?count/(?P<title>failed_episodes)"),
    (None, r"val/(seat/.*|against/.*|payoff|win|draw)"),
    ("Policies", r"policy/(?P<line>[^/]+)/(?P<title>reward|grad_norm|entropy|signal|logprob_gap|lr|kl_loss)"),
    ("Policies", r"(?P<title>distance)/(?P<line>.+)"),
    ("Policies", r"(?P<title>critic/vf_loss)"),
    ("Roles", r"role/(?P<line>[^/]+)/(?P<title>acc|reward|tokens|truncated|reward/.+)"),
    ("Cost", r"(?P<title>timing_s)/(?P<line>step|gen|update_actor)"),
    ("Cost", r"(?P<title>cost/.+|perf/throughput)"),
    (None, r"(val/)?(policy|role|seating|source|count|cost|train|critic)/.*|step|credit/.+/standard_error"),
    (None, r"(timing_s|timing_per_token_ms|perf)/.*"),
    ("The recipe's own", r"(?P<title>(val/)?credit)/(?P<line>[^/]+)"),
    # Metrics named A/B/NAME share the chart A/B.
    ("The recipe's own", r"(?P<title>(val/)?(?!val/|credit/)[^/]+/[^/]+)/(?P<line>[^/]+)"),
    ("The recipe's own", r"(?:(?P<line>val)/)?(?P<title>.+)"),
)
_SHARES = ("/acc", "/win", "/truncated", "/signal")
_TITLES = {"val/role acc": "validation acc by role", "val/seating acc": "validation acc by seating"}
_SECTIONS = ("Outcome", "The recipe's own", "Policies", "Roles", "Cost")


def charts(rows: Sequence[Row], train: Mapping[int, ByProblem], val: Mapping[int, ByProblem]) -> list[dict[str, Any]]:
    """Return the charts in order. `train` and `val` have the values behind the means, by step."""
    found: dict[tuple[str, str], dict[str, Any]] = {}
    for key in dict.fromkeys(key for row in rows for key in row):
        section, title, line = _place(key)
        is_empty_count = key.startswith(("count/", "val/count/")) and not any(row.get(key) for row in rows)
        if not section or is_empty_count:
            continue
        # A step may have two rows, if it was validated later.
        by_step = {row["step"]: float(f"{row[key]:.5g}") for row in rows if row.get(key) is not None}
        if by_step:
            about = {"meaning": meaning_of(key), "share": key.endswith(_SHARES), "lines": []}
            chart = found.setdefault(
                (section, title), {"section": section, "title": _TITLES.get(title, title), **about}
            )
            band = list(_band(key, val if key.startswith("val/") else train))
            chart["lines"].append({"name": line, "points": _thinned(sorted(by_step.items())), "band": band})
    for chart in found.values():
        chart["lines"].sort(key=lambda line: line["name"])
    score, acc = (found.get(("Outcome", title), {}).get("lines", ()) for title in ("score", "acc"))
    if [line["points"] for line in score] == [line["points"] for line in acc]:
        found.pop(("Outcome", "score"), None)
    return sorted(found.values(), key=lambda chart: _SECTIONS.index(chart["section"]))


def _band(key: str, by_step: Mapping[int, ByProblem]) -> Iterator[tuple[int, float, float]]:
    for step, values in by_step.items():
        if key in values:
            estimate = estimate_of(key, values[key])
            if estimate.low < estimate.high:
                yield step, float(f"{estimate.low:.3g}"), float(f"{estimate.high:.3g}")


def _place(key: str) -> tuple[str | None, str, str]:
    """Return a metric's section, chart and curve. One without a section is not drawn."""
    for section, pattern in _LAYOUT:
        if match := re.fullmatch(pattern, key, re.DOTALL):
            names = match.groupdict()
            title = " ".join(filter(None, [names.get("title"), names.get("figure")]))
            return section, title, names.get("line") or "train"
    return None, "", ""


def _thinned(points: list[tuple[int, float]]) -> list[tuple[int, float]]:
    """Keep the lowest and the highest point of each stretch of steps, so that every value shown is a real one."""
    if len(points) <= MAX_POINTS:
        return points
    size = math.ceil(2 * len(points) / MAX_POINTS)
    stretches = (points[start : start + size] for start in range(0, len(points), size))
    ends = {pick(stretch, key=lambda point: point[1]) for stretch in stretches for pick in (min, max)}
    return sorted({points[0], *ends, points[-1]})
