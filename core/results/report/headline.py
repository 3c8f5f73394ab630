"""The first and the last validation, with their intervals, and what a reader should not miss in them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from verl_arena.results.console import Row, named
from verl_arena.results.intervals import estimate_of
from verl_arena.results.measures import PASS_RATE, ByProblem

_ROWS = (
    (r"val/acc", "the team's final answer"),
    (r"val/score", "the score of the team's final answer"),
    (r"val/role/([^/]+)/acc", "the {}'s own answers"),
    (r"val/seating/([^/]+)/acc", "the team seated as {}"),
    (r"val/against/([^/]+)/([^/]+)/payoff", "payoff against {} as {}"),
    (r"val/seat/([^/]+)/payoff", "payoff in self-play as {}"),
)


def headline(rows: Sequence[Row], by_step: Mapping[int, ByProblem]) -> dict[str, Any] | None:
    validations = [row for row in rows if "val/count/episodes" in row]
    if not validations:
        return None
    shown = list({row["step"]: row for row in (validations[0], validations[-1])}.values())
    table = []
    for pattern, label in _ROWS:
        for key in shown[-1]:
            # The score is the headline only where no answer is right or wrong.
            if (match := re.fullmatch(pattern, key)) and not (key == "val/score" and "val/acc" in shown[-1]):
                cells = [_cell(key, row.get(key), by_step.get(row["step"], {})) for row in shown]
                table.append([label.format(*match.groups()), *cells])
    head = ["Validation", *(f"step {row['step']}" for row in shown)]
    return {"head": head, "rows": table, "remarks": _roles_above_the_team(by_step.get(shown[-1]["step"], {}))}


def _cell(key: str, value: float | None, values: ByProblem) -> list[str]:
    """Return the value and its interval, as texts."""
    form = ".1%" if key.endswith("/acc") else "+.3f"
    interval = estimate_of(key, values[key]).interval(form) if key in values else ""
    return ["-" if value is None else format(value, form), interval]


def _roles_above_the_team(values: ByProblem) -> list[str]:
    remarks = []
    for role, scores in named(values, "val/role/", "/acc").items():
        paired = PASS_RATE.compare(scores, values.get("val/acc", {}))
        if paired and paired.difference.mean > 1e-9:
            amount = PASS_RATE.describe_difference(paired.difference)
            doubt = ", which is within noise" if paired.difference.within_noise else ""
            remarks.append(f"At the end the {role} alone is right more often than the team: {amount}{doubt}.")
    return remarks
