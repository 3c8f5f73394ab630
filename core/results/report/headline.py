"""The first and the last validation, with their intervals, and what a reader should not miss in them."""

import re
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from verl_arena.results.measures import PASS_RATE
from verl_arena.results.report.bands import Figures, estimate_of

_ROWS = (
    (r"val/acc", "the team's final answer"),
    (r"val/role/([^/]+)/acc", "the {}'s own answers"),
    (r"val/seating/([^/]+)/acc", "the team seated as {}"),
    (r"val/against/([^/]+)/([^/]+)/payoff", "payoff against {} as {}"),
    (r"val/seat/([^/]+)/payoff", "payoff in self-play as {}"),
)


def headline(rows: Sequence[Mapping[str, Any]], figures: Mapping[int, Figures]) -> dict[str, Any] | None:
    validations = [row for row in rows if "val/count/episodes" in row]
    if not validations:
        return None
    shown = list({row["step"]: row for row in (validations[0], validations[-1])}.values())
    table = []
    for pattern, label in _ROWS:
        for key in shown[-1]:
            if match := re.fullmatch(pattern, key):
                cells = [_cell(key, row.get(key), figures.get(row["step"], {})) for row in shown]
                table.append([label.format(*match.groups()), *cells])
    head = ["Validation", *(f"step {row['step']}" for row in shown)]
    return {"head": head, "rows": table, "remarks": _roles_above_the_team(figures.get(shown[-1]["step"], {}))}


def _cell(key: str, value: float | None, figures: Figures) -> list[str]:
    """Return the value and its interval, as texts."""
    form = ".1%" if key.endswith("/acc") else "+.3f"
    estimate = estimate_of(key, figures[key]) if key in figures else None
    interval = estimate.interval(form) if estimate else ""
    return ["-" if value is None else format(value, form), interval]


def _roles_above_the_team(figures: Figures) -> list[str]:
    def scores(key: str) -> dict[str, float]:
        return {problem: fmean(values) for problem, values in figures.get(key, {}).items()}

    remarks = []
    for key in figures:
        role = re.fullmatch(r"val/role/([^/]+)/acc", key)
        paired = role and PASS_RATE.compare(scores(key), scores("val/acc"))
        if role and paired and paired.difference.mean > 1e-9:
            amount = PASS_RATE.describe_difference(paired.difference)
            doubt = ", which is within noise" if paired.difference.within_noise else ""
            remarks.append(f"At the end the {role[1]} alone is right more often than the team: {amount}{doubt}.")
    return remarks
