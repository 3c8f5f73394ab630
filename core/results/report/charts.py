"""Which metrics share a chart."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from verl_arena.results.console import failure_lines
from verl_arena.results.meanings import meaning_of
from verl_arena.results.report.bands import Figures, estimate_of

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
    # Figures named A/B/NAME share the chart A/B.
    ("The recipe's own", r"(?P<title>(val/)?(?!val/|credit/)[^/]+/[^/]+)/(?P<line>[^/]+)"),
    ("The recipe's own", r"(?:(?P<line>val)/)?(?P<title>.+)"),
)
_SHARES = ("/acc", "/win", "/truncated", "/signal")
_TITLES = {"val/role acc": "validation acc by role", "val/seating acc": "validation acc by seating"}
_SECTIONS = ("Outcome", "The recipe's own", "Policies", "Roles", "Cost")


def charts(
    rows: Sequence[Mapping[str, Any]], train: Mapping[int, Figures], val: Mapping[int, Figures]
) -> list[dict[str, Any]]:
    """`train` and `val` have the figures behind the means, by step."""
    found: dict[tuple[str, str], dict[str, Any]] = {}
    for key in dict.fromkeys(key for row in rows for key in row):
        section, title, line = _place(key)
        if not section:
            continue
        # A step may have two rows, if it was validated later.
        by_step = {row["step"]: float(f"{row[key]:.5g}") for row in rows if row.get(key) is not None}
        if by_step:
            about = {"meaning": meaning_of(key), "share": key.endswith(_SHARES), "lines": []}
            chart = found.setdefault(
                (section, title), {"section": section, "title": _TITLES.get(title, title), **about}
            )
            band = _band(key, val if key.startswith("val/") else train)
            chart["lines"].append({"name": line, "points": _thinned(sorted(by_step.items())), "band": band})
    for chart in found.values():
        chart["lines"].sort(key=lambda own: own["name"])
    score, acc = (found.get(("Outcome", title), {}).get("lines", ()) for title in ("score", "acc"))
    if [line["points"] for line in score] == [line["points"] for line in acc]:
        found.pop(("Outcome", "score"), None)
    if not any(failure_lines(rows)):
        found.pop(("Outcome", "failed_episodes"), None)
    return sorted(found.values(), key=lambda chart: _SECTIONS.index(chart["section"]))


def _band(key: str, figures: Mapping[int, Figures]) -> list[tuple[int, float, float]]:
    estimates = {step: estimate_of(key, own[key]) for step, own in figures.items() if key in own}
    return [(step, float(f"{own.low:.3g}"), float(f"{own.high:.3g}")) for step, own in estimates.items() if own]


def _place(key: str) -> tuple[str | None, str, str]:
    """A metric's section, chart and curve. One without a section is not drawn."""
    for section, pattern in _LAYOUT:
        if match := re.fullmatch(pattern, key, re.DOTALL):
            names = match.groupdict()
            title = " ".join(filter(None, [names.get("title"), names.get("figure")]))
            return section, title, names.get("line") or "train"
    return None, "", ""


def _thinned(points: list[tuple[int, float]]) -> list[tuple[int, float]]:
    """Of each stretch of steps, the lowest and the highest point. Every value that is shown is one step's own."""
    if len(points) <= MAX_POINTS:
        return points
    size = math.ceil(2 * len(points) / MAX_POINTS)
    stretches = (points[start : start + size] for start in range(0, len(points), size))
    ends = {pick(stretch, key=lambda point: point[1]) for stretch in stretches for pick in (min, max)}
    return sorted({points[0], *ends, points[-1]})
