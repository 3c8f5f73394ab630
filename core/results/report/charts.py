"""Which metrics share a chart."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from verl_arena.results.console import Row
from verl_arena.results.logged import Logged, main_measures
from verl_arena.results.meanings import meaning_of
from verl_arena.results.measures import ACCURACY

MAX_POINTS = 10_000
# (section, pattern): a key's `title` names its chart, and its `line` its curve. The first that matches counts.
_LAYOUT = (
    ("Outcome", r"(?P<line>train|val)/(?P<title>acc|score|tokens)"),
    ("Outcome", r"(?P<title>val/(?:role|seating))/(?P<line>[^/]+)/(?P<figure>acc|score)"),
    ("Outcome", r"(?P<title>val/(?:file|source))/(?P<line>.+)/(?P<figure>acc|score|payoff)"),
    ("Outcome", r"(?P<title>(train|val)/(seat|against/[^/]+))/(?P<line>[^/]+)/(?P<figure>payoff|win)"),
    ("Outcome", r"(?P<title>count)/(?P<line>illegal_moves|overlong_games)"),
    ("Outcome", r"(?:(?P<line>val)/)?count/(?P<title>failed_episodes)"),
    (None, r"val/(seat/.*|against/.*|payoff|win|draw)"),
    ("Policies", r"policy/(?P<line>[^/]+)/(?P<title>reward|grad_norm|entropy|signal|logprob_gap|lr|kl_loss)"),
    ("Policies", r"(?P<title>distance)/(?P<line>.+)"),
    ("Policies", r"(?P<title>critic/vf_loss)"),
    ("Roles", r"role/(?P<line>[^/]+)/(?P<title>acc|score|reward|tokens|truncated|reward/.+)"),
    ("Cost", r"(?P<title>timing_s)/(?P<line>step|gen|update_actor)"),
    ("Cost", r"(?P<title>cost/.+|perf/throughput)"),
    (
        None,
        r"(val/)?(policy|role|seating|source|file|mean_of_files|mean_of_sources|count|cost|train|critic)/.*|step|credit/.+/standard_error",
    ),
    (None, r"(timing_s|timing_per_token_ms|perf)/.*"),
    ("Roles", r"(?P<title>(val/)?credit)/(?P<line>[^/]+)"),
    # Metrics named A/B/NAME share the chart A/B.
    ("Recipe metrics", r"(?P<title>(val/)?(?!val/|credit/)[^/]+/[^/]+)/(?P<line>[^/]+)"),
    ("Recipe metrics", r"(?:(?P<line>val)/)?(?P<title>.+)"),
)
_SHARES = ("/acc", "/win", "/truncated", "/signal")
_BY_SUBSET = re.compile(r"val/(role|seating|file|source) (\w+)")
_SECTIONS = ("Outcome", "Recipe metrics", "Policies", "Roles", "Cost")

Place = tuple[str, str]
"""A chart's section and title."""


def charts(rows: Sequence[Row], train: Mapping[int, Logged], val: Mapping[int, Logged]) -> list[dict[str, Any]]:
    """Return the charts in order, the main measure's first. `train` and `val` have the intervals, by step."""
    found: dict[Place, dict[str, Any]] = {}
    for key in dict.fromkeys(key for row in rows for key in row):
        section, title, line = _place(key)
        is_empty_count = key.startswith(("count/", "val/count/")) and not any(row.get(key) for row in rows)
        if not section or is_empty_count:
            continue
        # A step may have two rows, if it was validated later.
        by_step = {row["step"]: row[key] for row in rows if row.get(key) is not None}
        if by_step:
            about = {"meaning": meaning_of(key), "share": key.endswith(_SHARES), "lines": []}
            shown_title = _BY_SUBSET.sub(r"validation \2 by \1", title) if section == "Outcome" else title
            chart = found.setdefault((section, title), {"section": section, "title": shown_title, **about})
            points = _thinned([(step, _rounded(value)) for step, value in sorted(by_step.items())])
            band = list(_band(key, by_step, val if key.startswith("val/") else train))
            chart["lines"].append({"name": line, "points": points, "band": band})
    for chart in found.values():
        chart["lines"].sort(key=lambda line: line["name"])
    logs = [*(val or train).values()]
    main = main_measures(logs)[0].key if logs else ACCURACY.key

    def rank(place: Place) -> tuple[int, bool, bool, bool]:
        section, title = place
        if section != "Outcome":
            return _SECTIONS.index(section), False, False, False
        return 0, not title.endswith(main), title == "tokens", "/" in title

    return [found[place] for place in sorted(found, key=rank) if not _is_repeat(place, found)]


def _is_repeat(place: Place, found: Mapping[Place, dict[str, Any]]) -> bool:
    """Tell whether a chart repeats another: a score equal to the accuracy, one source, or sources equal to files."""
    section, title = place

    def curves(title: str) -> list[Any]:
        return sorted(line["points"] for line in found.get((section, title), {}).get("lines", ()))

    if title.startswith("val/source ") and len(curves(title)) == 1:
        return True
    twins = {re.sub("score$", "acc", title), re.sub("^val/source ", "val/file ", title)} - {title}
    return section in ("Outcome", "Roles") and any(curves(twin) == curves(title) for twin in twins)


def _band(key: str, values: Mapping[int, float], logs: Mapping[int, Logged]) -> Iterator[tuple[int, float, float]]:
    for step, logged in logs.items():
        if estimate := logged.estimate(key, values.get(step)):
            yield step, _rounded(estimate.low), _rounded(estimate.high)


def _rounded(value: float) -> float:
    """Keep a long run's page small. All digits before the point stay."""
    return float(f"{value:.5g}") if abs(value) < 10 else round(value, 4)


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
