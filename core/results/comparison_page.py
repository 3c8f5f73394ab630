"""A comparison as text for the console, and as one self-contained page of curves."""

import html
import io
import itertools
import json
import re
from pathlib import Path

from verl_arena.results.comparison import Arm, Comparison, Difference
from verl_arena.results.console import printable, table
from verl_arena.utils.files import require_own, write_output

Table = list[list[str]]

_TRAINING_METRIC = "train/score"
_DATA_OPENING = r'\{\n  "claim": [^\n]*\n  "metric": [^\n]*\n  "arms": '
_PAGE_OPENING = r"<!doctype html>.{0,200}default-src 'none'.{0,200}<title>Comparison</title>"
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Comparison</title>
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; max-width: 56rem; margin: 2rem auto; padding: 0 1rem; color: #1c2024 }}
h1 {{ font-size: 1.3rem }} div {{ overflow-x: auto }} svg {{ width: 100%; height: auto }}
table {{ border-collapse: collapse; margin: 1rem 0; font-variant-numeric: tabular-nums }}
th, td {{ text-align: left; padding: .25rem 1.2rem .25rem 0; border-bottom: 1px solid #dde1e6; white-space: nowrap }}
</style>
<h1>{title}</h1>
{body}
<p>Lines are means over seeds, and bands and intervals are Student's at 95%. Differences are paired by seed. A gap is
detectable if this many seeds would show it four times in five.</p>
</html>
"""


def comparison_text(comparison: Comparison) -> str:
    parts = [f"claim: {printable(comparison.claim)}"] if comparison.claim else []
    parts += [table([[printable(cell) for cell in row] for row in rows]) for rows in _tables(comparison)]
    if comparison.notes:
        parts.append("\n".join(f"note: {printable(note)}" for note in comparison.notes))
    return "\n\n".join(parts)


def comparison_files(output: Path) -> tuple[Path, Path]:
    """Return the paths of the JSON and of the page, and refuse either if it holds something else."""
    # Any other ending, as in `lr0.1`, is a part of the name.
    stem = output.with_suffix("") if output.suffix.lower() in (".json", ".html") else output
    data, page = Path(f"{stem}.json"), Path(f"{stem}.html")
    require_own(data, "compare", _DATA_OPENING)
    require_own(page, "compare", _PAGE_OPENING)
    return data, page


def write_comparison(comparison: Comparison, output: Path) -> tuple[Path, Path]:
    """As JSON and as a page, under the name of `output`."""
    data, page = comparison_files(output)
    write_output(data, json.dumps(comparison.to_json(), indent=2) + "\n")

    body = [_html_table(rows) for rows in _tables(comparison)]
    body += [f"<p>{html.escape(note)}</p>" for note in comparison.notes]
    second = "val/payoff" if any(arm.seats for arm in comparison.arms) else _TRAINING_METRIC
    body += [_chart(comparison, metric) for metric in dict.fromkeys([comparison.metric, second])]
    title = html.escape(f"Claim: {comparison.claim}" if comparison.claim else f"Comparison by {comparison.metric}")
    write_output(page, _PAGE.format(title=title, body="\n".join(body)))
    return data, page


def _tables(comparison: Comparison) -> list[Table]:
    arms = [["arm", "seeds", comparison.metric, "95% interval", "tokens a run"]]
    arms += [_arm_row(comparison, arm) for arm in comparison.arms]
    gaps = [["difference", "seeds", "mean", "95% interval", "detectable", ""]]
    gaps += [_difference_row(difference) for difference in (*comparison.differences(), *comparison.gains())]
    seats = [["arm", "seat", "against", "payoff", "won"], *(row for arm in comparison.arms for row in _seat_rows(arm))]
    return [rows for rows in (arms, gaps, seats) if len(rows) > 1]


def _seat_rows(arm: Arm) -> Table:
    figures, rows = arm.seats, []
    for key, payoff in figures.items():
        if found := re.fullmatch(r"(val/(?:seat|against/([^/]+))/([^/]+)/)payoff", key):
            won = figures.get(f"{found[1]}win")
            rows.append(
                [arm.name, found[3], found[2] or "self", f"{payoff:+.3f}", "-" if won is None else f"{won:.0%}"]
            )
    return rows


def _arm_row(comparison: Comparison, arm: Arm) -> list[str]:
    mean = comparison.mean(arm)
    interval = mean.interval(".3f") if len(arm.rows) > 1 else "-"
    return [arm.name, str(len(arm.rows)), f"{mean.mean:.3f}", interval, f"{arm.tokens:,.0f}"]


def _difference_row(difference: Difference) -> list[str]:
    row = [f"{difference.first} minus {difference.second}", str(len(difference.seeds))]
    row.append(f"{difference.estimate.mean:+.3f}")
    if difference.detectable is None:
        return [*row, "-", "-", difference.verdict]
    return [*row, difference.estimate.interval("+.3f"), f"{difference.detectable:.3f}", difference.verdict]


def _html_table(rows: Table) -> str:
    def line(tag: str, cells: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    return "<div><table>" + line("th", rows[0]) + "".join(line("td", row) for row in rows[1:]) + "</table></div>"


def _chart(comparison: Comparison, metric: str) -> str:
    """The metric by tokens and by step, as SVG."""
    import matplotlib
    from matplotlib.figure import Figure

    # Names stay text: neither drawn as outlines nor read as TeX.
    with matplotlib.rc_context({"svg.fonttype": "none", "text.parse_math": False}):
        figure = Figure(figsize=(9, 3.8), layout="constrained")
        by_tokens, by_step = figure.subplots(1, 2, sharey=True)
        lines = []
        styles = itertools.cycle(("o-", "s--", "^:", "D-."))
        for arm, style in zip(comparison.arms, styles, strict=False):
            curve = comparison.curve(arm, metric)
            estimates = [point.estimate for point in curve]
            for axes, xs in ((by_tokens, [p.tokens for p in curve]), (by_step, [p.step for p in curve])):
                (line,) = axes.plot(xs, [e.mean for e in estimates], style, ms=4, markevery=max(1, len(xs) // 15))
                lows, highs = [e.low for e in estimates], [e.high for e in estimates]
                axes.fill_between(xs, lows, highs, color=line.get_color(), alpha=0.15, linewidth=0)
            lines.append(line)
        by_tokens.set(xlabel="tokens sampled in training", ylabel=metric)
        by_step.set(xlabel="step")
        for axes in (by_tokens, by_step):
            axes.spines[["top", "right"]].set_visible(False)
            axes.locator_params(axis="x", integer=True, nbins=6)
        names = [printable(arm.name) for arm in comparison.arms]
        figure.legend(lines, names, loc="outside upper center", ncols=3, frameon=False)
        drawn = io.StringIO()
        figure.savefig(drawn, format="svg", metadata={"Date": None})
    return "<svg" + drawn.getvalue().partition("<svg")[2]
