"""An evaluation as text for the console."""

from collections.abc import Mapping, Sequence

from verl_arena.results.console import printable, table
from verl_arena.results.evaluation import Result
from verl_arena.results.intervals import Estimate


def results_table(results: Sequence[Result]) -> str:
    """Return a row for each result. A column is shown if any of them has something in it."""
    rows = list(map(_cells, results))
    columns = [column for column in rows[-1] if any(row[column] for row in rows)]
    header = {"name": "", "score": results[-1].measure.name}
    return table([[row.get(column, column) for column in columns] for row in (header, *rows)])


def metrics_table(estimates: Mapping[str, Estimate], probed: Mapping[str, float]) -> str:
    """Return the recipe's own metrics. Those that it probed are not sampled, and so need no interval."""
    rows = [[printable(name), f"{value:.3f}", ""] for name, value in probed.items()]
    rows += [[printable(name), f"{value.mean:.3f}", value.interval(".3f")] for name, value in estimates.items()]
    return table(rows)


def _cells(result: Result) -> dict[str, str]:
    measure, estimate = result.measure, result.estimate
    tokens = f"{sum(result.tokens.values()):.0f}"
    if len(result.tokens) > 1:
        tokens += " = " + " + ".join(f"{role} {count:.0f}" for role, count in result.tokens.items())
    return {
        "name": result.name,
        "score": format(estimate.mean, measure.form).rjust(6),
        "95% interval": estimate.interval(measure.form),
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
