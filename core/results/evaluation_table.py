"""An evaluation as text for the console."""

from collections.abc import Mapping, Sequence

from verl_arena.results.console import printable, table
from verl_arena.results.evaluation import Breakdown, Result
from verl_arena.results.intervals import Estimate
from verl_arena.results.measures import Measure


def results_table(
    results: Sequence[Result], breakdowns: Sequence[Breakdown], controls: Sequence[Result], measures: Sequence[Measure]
) -> str:
    """Return a row for each result, file, source and control. A column is shown if any row has something in it."""
    rows = [_cells(result, measures) for result in results]
    for breakdown in breakdowns:
        rows += [_cells(result, measures) for result in breakdown.results.values()]
        if breakdown.mean:
            rows.append({"": f"mean of {breakdown.kind}s", **_estimate_cells(breakdown.mean, measures)})
    rows += [_cells(control, measures) for control in controls]
    columns = [column for column in rows[0] if any(row.get(column) for row in rows)]
    header = ["95% interval" if column.endswith(" interval") else column for column in columns]
    return table([header, *([row.get(column, "") for column in columns] for row in rows)])


def metrics_table(estimates: Mapping[str, Estimate], probed: Mapping[str, float]) -> str:
    """Return the recipe's own metrics. Those that it probed are not sampled, and so need no interval."""
    rows = [[printable(name), f"{value:.3f}", ""] for name, value in probed.items()]
    rows += [[printable(name), f"{value.mean:.3f}", value.interval(".3f")] for name, value in estimates.items()]
    return table(rows)


def _estimate_cells(estimates: Mapping[str, Estimate], measures: Sequence[Measure]) -> dict[str, str]:
    cells = {}
    for measure in measures:
        estimate = estimates.get(measure.key)
        cells[measure.name] = format(estimate.mean, measure.form).rjust(6) if estimate else ""
        cells[f"{measure.name} interval"] = estimate.interval(measure.form) if estimate else ""
    return cells


def _cells(result: Result, measures: Sequence[Measure]) -> dict[str, str]:
    tokens = f"{sum(result.tokens.values()):.0f}"
    if len(result.tokens) > 1:
        tokens += " = " + " + ".join(f"{role} {count:.0f}" for role, count in result.tokens.items())
    return {
        "": printable(result.name),
        **_estimate_cells(result.estimates, measures),
        "won": _share(result.seat.get("win")),
        "drawn": _share(result.seat.get("draw")),
        "illegal": _share(result.illegal or None),
        "overlong": _share(result.overlong or None),
        "unscored": str(result.unscored or ""),
        "failed": str(result.failed or ""),
        "cut off": _share(result.truncated),
        "tokens": tokens,
    }


def _share(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}"
