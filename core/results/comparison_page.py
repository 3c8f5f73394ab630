"""A comparison as text for the console, as JSON, and as one self-contained page of curves."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from verl_arena.results.comparison import Arm, Comparison, Difference
from verl_arena.results.console import printable, table
from verl_arena.results.report.page import COMPARISON_PAGE
from verl_arena.utils.files import require_own, write_output

_DATA_OPENING = r'\{\n  "claim": [^\n]*\n  "metric": [^\n]*\n  "arms": '

Rows = list[list[str]]


def comparison_text(comparison: Comparison) -> str:
    parts = [f"claim: {printable(comparison.claim)}"] if comparison.claim else []
    parts.append(printable(comparison.verdict()))
    parts += [table([[printable(cell) for cell in row] for row in rows]) for rows in _tables(comparison).values()]
    if comparison.notes:
        parts.append("\n".join(f"note: {printable(note)}" for note in comparison.notes))
    return "\n\n".join(parts)


def comparison_files(output: Path) -> tuple[Path, Path]:
    """Return the paths of the JSON and of the page, and refuse either if it holds something else."""
    # Any other ending, as in `lr0.1`, is a part of the name.
    stem = output.with_suffix("") if output.suffix.lower() in (".json", ".html") else output
    data, page = Path(f"{stem}.json"), Path(f"{stem}.html")
    require_own(data, "compare", _DATA_OPENING)
    require_own(page, "compare", COMPARISON_PAGE.opening)
    return data, page


def write_comparison(comparison: Comparison, output: Path) -> tuple[Path, Path]:
    """Write the JSON and the page under the name of `output`, and return their paths."""
    data, page = comparison_files(output)
    results = comparison.to_json()
    write_output(data, json.dumps(results, indent=2) + "\n")

    metrics = [comparison.metric, "val/payoff" if "seats" in results else "train/score"]
    curves = {metric: [(arm.name, comparison.curve(arm, metric)) for arm in comparison.arms] for metric in metrics}
    # Lists, because JavaScript would reorder the keys of an object whose arms are named by numbers.
    seeds = [
        [arm.name, results["means"][arm.name], [*arm.scores(comparison.metric).items()]] for arm in comparison.arms
    ]
    shown = results | {"tables": _tables(comparison), "curves": curves, "bySeed": seeds}
    write_output(page, COMPARISON_PAGE.render(shown))
    return data, page


def _arm_rows(comparison: Comparison) -> Rows:
    rows = [["arm", comparison.metric, "95% interval", "tokens per run", "by seed"]]
    for arm in comparison.arms:
        mean = comparison.mean(arm)
        interval = mean.interval(".3f") if len(arm.rows) > 1 else "-"
        by_seed = ", ".join(f"{seed}: {score:.3f}" for seed, score in arm.scores(comparison.metric).items())
        rows.append([arm.name, f"{mean.mean:.3f}", interval, f"{arm.tokens:,.0f}", by_seed])
    return rows


def _tables(comparison: Comparison) -> dict[str, Rows]:
    """Return the tables that have rows, by title. Each begins with its header."""
    gaps = [["difference", "verdict", "mean", "95% interval", "detectable", "seeds"]]
    gaps += map(_difference_row, comparison.differences() + comparison.gains())
    seats = [["arm", "seat", "against", "payoff", "won"], *(row for arm in comparison.arms for row in _seat_rows(arm))]
    tables = {"Arms": _arm_rows(comparison), "Differences, paired by seed": gaps, "Seats": seats}
    return {title: rows for title, rows in tables.items() if len(rows) > 1}


def _seat_rows(arm: Arm) -> Iterator[list[str]]:
    for key, payoff in arm.seats.items():
        if found := re.fullmatch(r"(val/(?:seat|against/([^/]+))/([^/]+)/)payoff", key):
            prefix, opponent, role = found.groups("self")
            won = arm.seats.get(prefix + "win")
            yield [arm.name, role, opponent, f"{payoff:+.3f}", "-" if won is None else f"{won:.0%}"]


def _difference_row(difference: Difference) -> list[str]:
    estimate, detectable = difference.estimate, difference.detectable
    noise = ["-", "-"] if detectable is None else [estimate.interval("+.3f"), f"{detectable:.3f}"]
    name = f"{difference.first} minus {difference.second}"
    return [name, difference.verdict, f"{estimate.mean:+.3f}", *noise, str(len(difference.seeds))]
