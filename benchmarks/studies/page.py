"""Write the tables and the figures of docs/results.md from the files in benchmarks/results.

python -m benchmarks.studies.page
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure

from benchmarks.studies.record import RESULTS

PAGE = Path(__file__).parents[2] / "docs/results.md"
FIGURES = PAGE.parent / "results"

_BLOCK = re.compile(r"(<!-- (\w+): generated -->\n).*?(<!-- end -->)", re.DOTALL)


@dataclass(frozen=True)
class Shown:
    score: str
    gaps: Sequence[tuple[str, str]]
    """Each is an arm minus one that comes before it in the study."""
    figures: Mapping[str, str] = field(default_factory=dict)
    """Further validation metrics, by heading."""
    command: str | None = None
    unit: str = "%"
    """Of 100 times the score."""


SHOWN = {
    "routing": Shown(
        "Right",
        [
            ("doubly robust", "frozen agents"),
            ("doubly robust", "winner-take-all"),
            ("shared", "winner-take-all"),
            ("doubly robust", "shared"),
            ("blind doubly robust", "blind winner-take-all"),
            ("blind doubly robust", "blind shared"),
        ],
        {"Bluffing": "val/routing/bluffing"},
    ),
    "team": Shown(
        "Jobs done",
        [
            *((arm, "shared") for arm in ("leave-one-out", "at full cost")),
            ("unscaled", "leave-one-out"),
            ("alone leave-one-out", "alone shared"),
            *(("paired Shapley", arm) for arm in ("paired shared", "paired leave-one-out")),
        ],
    ),
    "blame": Shown(
        "Right",
        [
            *((arm, "shared") for arm in ("blame", "fallible judge", "random judge", "branched")),
            ("blame only", "blame"),
        ],
    ),
    "agon": Shown(
        "Right",
        [
            *((arm, "cooperative") for arm in ("Agon", "placebo")),
            *(("Agon", arm) for arm in ("untrained", "GRPO", "self-cascade", "fixed roles")),
        ],
        {"Both drafts fail": "val/agon/both_fail"},
    ),
    "svamp": Shown(
        "Right",
        [("GRPO", "untrained"), ("Agon", "untrained"), ("Agon", "GRPO")],
        command="make svamp DATA=SVAMP.json",
    ),
    "scope": Shown(
        "Exact match",
        [
            *(("SCOPE", arm) for arm in ("untrained", "frozen, 3 iterations", "frozen challenger", "uniform tasks")),
            ("shuffled verdicts", "untrained"),
            ("one depth SCOPE", "one depth frozen"),
        ],
        {"At 1 hop": "val/hops/right_at_1", "At 4 hops": "val/hops/right_at_4"},
    ),
    "overlap": Shown("Right", [("shared overlapped", "shared"), ("blame overlapped", "blame")]),
    "league": Shown(
        "Exploitability",
        [
            *((arm, "self-play") for arm in ("present self", "league", "hard league", "self-play without pull")),
            ("league without pull", "self-play without pull"),
        ],
        unit="chips in 100 hands",
    ),
}


def filled(page: str) -> str:
    return _BLOCK.sub(lambda found: f"{found[1]}{_section(found[2])}\n{found[3]}", page)


def draw(name: str) -> None:
    result, shown = _read(name), SHOWN[name]
    arms = result["arms"]
    figure = Figure(figsize=(6.4, 0.8 + 0.36 * len(arms)), layout="constrained")
    axes = figure.subplots()
    for row, (arm, scores) in enumerate(arms.items()):
        mean, low, high = (100 * result["means"][arm][key] for key in ("mean", "low", "high"))
        axes.plot([100 * score for score in scores], [row] * len(scores), "o", color="0.6", alpha=0.5, markersize=4)
        axes.errorbar(mean, row, xerr=[[mean - low], [high - mean]], fmt="D", color="#1f5fa8", capsize=3, markersize=5)
    axes.set_yticks(range(len(arms)), list(arms))
    axes.set_ylim(len(arms) - 0.5, -0.5)
    figure.supxlabel(f"{shown.score} ({shown.unit}): each seed, and the mean with its interval", size="medium")
    axes.grid(axis="x", color="0.92")
    axes.spines[["top", "right"]].set_visible(False)
    FIGURES.mkdir(exist_ok=True)
    figure.savefig(FIGURES / f"{name}.png", dpi=110)


def _section(name: str) -> str:
    others = {"demo": _demo, "kuhn": _kuhn, "memory": _memory}
    return others[name]() if name in others else _study(name)


def _study(name: str) -> str:
    result, shown = _read(name), SHOWN[name]
    arms = [
        [
            arm,
            _with_interval(result["means"][arm], ".1f"),
            *(_percent(result["figures"][arm].get(metric)) for metric in shown.figures.values()),
            f"{result['steps'][arm]:.0f}",
            f"{fmean(result['tokens'][arm]):,.0f}",
        ]
        for arm in result["arms"]
    ]
    differences = {(gap["first"], gap["second"]): gap for gap in result["differences"]}
    gaps = [
        [" minus ".join(pair), _with_interval(differences[pair], "+.1f"), differences[pair]["verdict"]]
        for pair in shown.gaps
    ]
    seeds = len(next(iter(result["seeds"].values())))
    command = shown.command or f"make testbed STUDY={name}"
    scores = [f"{shown.score}, {shown.unit}", *(f"{heading}, %" for heading in shown.figures)]
    parts = [
        f"**Claim.** {result['claim']}",
        f"![Each arm's scores in the {name} study](results/{name}.png)",
        _table(["Arm", *scores, "Steps", "Tokens"], arms),
        _table(["Gap", "Points" if shown.unit == "%" else shown.unit.capitalize(), "Verdict"], gaps),
        *([_curves(result["curves"], shown.unit)] if result.get("curves") else []),
        _tuning(name),
        f"`{command}` ran {seeds} seeds in {result['minutes']} minutes on {result['machine']}.",
    ]
    return "\n\n".join(parts)


def _demo() -> str:
    result = _read("demo")
    rows = [
        [
            seed,
            *map(_percent, (own["before"], own["after"])),
            _with_interval(own["gain"], "+.1f"),
            _percent(own["format"]),
            f"{own['entropy']:.2f}",
            str(own["seconds"]),
        ]
        for seed, own in result["seeds"].items()
    ]
    headings = ["Seed", "Before, %", "After, %", "Gain, points", "Of which format", "Last entropy", "Seconds"]
    return f"{_table(headings, rows)}\n\n`python -m benchmarks.studies.demo` ran them on {result['machine']}."


def _kuhn() -> str:
    result = _read("kuhn")
    runs = result["seeds"]
    steps = next(iter(runs.values()))["exploitability"]
    rows = [
        [seed, *(f"{value:.3f}" for value in own["exploitability"].values()), str(own["seconds"])]
        for seed, own in runs.items()
    ]
    headings = ["Seed", *(f"Step {step}" for step in steps), "Seconds"]
    return f"{_table(headings, rows)}\n\n`python -m benchmarks.kuhn seeds` ran them on {result['machine']}."


def _memory() -> str:
    result = _read("league-memory")
    sizes = " and ".join(f"{held:,} MiB with {size} snapshots" for size, held in result["mebibytes"].items())
    return f"All processes of a run held {sizes}, by `python -m benchmarks.kuhn memory` on {result['machine']}."


def _curves(curves: Mapping[str, Mapping[str, float]], unit: str) -> str:
    steps = sorted({step for scores in curves.values() for step in scores}, key=int)
    rows = [[arm, *(_percent(scores.get(step)) for step in steps)] for arm, scores in curves.items()]
    return _table([f"In {unit}, after step", *steps], rows)


def _tuning(name: str) -> str:
    scores = {tuple(arm.rsplit(" at ", 1)): own[0] for arm, own in _read(f"{name}-tuning")["arms"].items()}
    arms, rates = (list(dict.fromkeys(names)) for names in zip(*scores, strict=True))
    rows = [[arm, *(f"{100 * scores[arm, rate]:.1f}" for rate in rates)] for arm in arms]
    return _table(["On the spare seed, at the rate", *rates], rows)


def _percent(share: float | None) -> str:
    return "" if share is None else f"{100 * share:.1f}"


def _with_interval(estimate: Mapping[str, Any], form: str) -> str:
    mean = format(100 * estimate["mean"], form)
    if estimate["low"] is None:
        return mean
    return f"{mean} [{100 * estimate['low']:{form}}, {100 * estimate['high']:{form}}]"


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(row) + " |" for row in (headings, *rows)]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])


def _read(name: str) -> dict[str, Any]:
    return json.loads((RESULTS / f"{name}.json").read_text())


if __name__ == "__main__":
    PAGE.write_text(filled(PAGE.read_text()))
    for study in SHOWN:
        draw(study)
