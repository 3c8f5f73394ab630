"""Write the tables and the figures of the results' pages and of the README from the files in benchmarks/results.

python -m benchmarks.studies.page
"""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean

from benchmarks.studies import figure, tuning
from benchmarks.studies.record import Result, read_result, scores
from benchmarks.studies.shown import CHOICES, HEADLINE, SHOWN, Gap
from verl_arena.hydra_config.study_file import Study, read_study
from verl_arena.results.intervals import Estimate, mean_of

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "docs/results"

_BLOCK = re.compile(r"(<!-- (\w+): generated -->\n).*?(<!-- end -->)", re.DOTALL)


def pages() -> list[Path]:
    return [ROOT / "README.md", ROOT / "docs/results.md", *sorted(FOLDER.glob("*.md"))]


def filled(page: Path) -> str:
    def section(name: str) -> str:
        others = {"chooser": lambda: _chooser(page), "demo": _demo, "kuhn": _kuhn, "memory": _memory}
        return others[name]() if name in others else _study(name)

    return _BLOCK.sub(lambda found: f"{found[1]}{section(found[2])}\n{found[3]}", page.read_text())


def study_of(name: str) -> Study:
    return read_study(Path(__file__).with_name(f"{name}.yaml"))


def gap_of(result: Result, gap: Gap) -> Estimate | None:
    """Return None until both arms have run on two seeds."""
    if not result.keys() >= set(gap):
        return None
    first, second = (scores(result[arm]) for arm in gap)
    gaps = [round(first[seed] - second[seed], 9) for seed in first if seed in second]
    return mean_of(gaps, (-1, 1)) if len(gaps) > 1 else None


def draw_all() -> None:
    for name, shown in SHOWN.items():
        done = {arm: arm for arm in study_of(name).arms if arm in read_result(name)}
        _draw(name, done, f"{shown.score} ({shown.unit})", name)
    _draw("blame", HEADLINE, "Accuracy of a chain of five roles (%)", "headline")


def _draw(name: str, arms: dict[str, str], label: str, file: str) -> None:
    result = read_result(name)
    points = {title: list(scores(result[arm]).values()) for arm, title in arms.items()}
    figure.draw(points, label, FOLDER / f"{file}.png")


def _chooser(page: Path) -> str:
    rows = []
    for choice in CHOICES:
        result = read_result(choice.study)
        link = os.path.relpath(FOLDER / f"{choice.study}.md", page.parent)
        gaps = [gap and gap_of(result, gap) for gap in (choice.gap, choice.longer)]
        gains = [_with_interval(gap, "+.1f") if gap else "" for gap in gaps]
        rows.append([choice.have, choice.use and f"**{choice.use}**", f"[{choice.compared}]({link})", *gains])
    return _table(["You have", "Use", "Comparison", "Gain (points)", "Gain with more tokens"], rows)


def _study(name: str) -> str:
    study, result, shown = study_of(name), read_result(name), SHOWN[name]
    done = [arm for arm in study.arms if arm in result]
    cost_headings = {"steps": "Steps", "tokens": "Sampled tokens"}
    if shown.answer_tokens:
        cost_headings["answer_tokens"] = "Tokens per answer"
    arms = []
    for arm in done:
        runs = list(result[arm]["runs"].values())
        own = [_percent(fmean(run[key] for run in runs)) if key in runs[0] else "" for key in shown.figures.values()]
        costs = [f"{fmean(run[key] for run in runs):,.0f}" for key in cost_headings]
        score = _with_interval(mean_of([run["score"] for run in runs], (0, 1)), ".1f")
        rate = tuning.rate_of(study, arm)
        title = arm if len(runs) == len(study.seeds) else f"{arm}, {len(runs)} of {len(study.seeds)} seeds"
        arms.append([title, score, *own, tuning.spelled(rate) if rate else "", *costs])
    found = {gap: gap_of(result, gap) for gap in shown.gaps}
    gaps = [[" minus ".join(gap), _with_interval(own, "+.1f"), _verdict(own)] for gap, own in found.items() if own]
    headings = [f"{shown.score} ({shown.unit})", *(f"{heading} (%)" for heading in shown.figures)]
    minutes = sum(run["seconds"] for arm in done for run in result[arm]["runs"].values()) / 60
    machines = " and ".join(dict.fromkeys(result[arm]["machine"] for arm in done))
    command = shown.command or f"make testbed STUDY={name}"
    gap_unit = "points" if shown.unit == "%" else shown.unit
    parts = [
        f"**Claim.** {study.claim}",
        f"![Each arm's scores in the {name} study]({name}.png)",
        _table(["Arm", *headings, "Learning rate", *cost_headings.values()], arms),
        _table(["Comparison", f"Difference ({gap_unit})", "Verdict"], gaps) if gaps else "",
        _tuning(study, read_result(f"{name}-tuning"), f"{shown.score.lower()} ({shown.unit})"),
        f"`{command}` ran {len(study.seeds)} seeds in {minutes:.0f} minutes on {machines}.",
    ]
    return "\n\n".join(filter(None, parts))


def _verdict(gap: Estimate) -> str:
    if gap.low == gap.high:
        return "the same in every seed"
    if gap.within_noise:
        return "within noise"
    return "higher" if gap.mean > 0 else "lower"


def _tuning(study: Study, result: Result, score: str) -> str:
    grids = {arm: grid for arm in study.arms if (grid := tuning.grid_of(study, arm, result))}
    rates = sorted({rate for grid in grids.values() for rate in grid})
    rows = [[arm, *(_percent(grid.get(rate)) for rate in rates)] for arm, grid in grids.items()]
    if not rows:
        return ""
    caption = f"The learning-rate sweep, as mean {score} over {len(tuning.SPARE_SEEDS)} tuning seeds:"
    headings = ["Arm", *(f"lr {tuning.spelled(rate)}" for rate in rates)]
    return f"{caption}\n\n{_table(headings, rows)}"


def _demo() -> str:
    result = read_result("demo")
    rows = [
        [
            seed,
            *map(_percent, (own["before"], own["after"])),
            _with_interval(Estimate(**own["gain"]), "+.1f"),
            _percent(own["format"]),
            " and ".join(map(_percent, own["seatings"])),
            f"{own['entropy']:.2f}",
            str(own["seconds"]),
        ]
        for seed, own in result["seeds"].items()
    ]
    headings = ["Seed", "Accuracy before (%)", "Accuracy after (%)", "Gain (points)", "Gain from format (points)"]
    headings += ["Accuracy by role assignment (%)", "Final entropy", "Time (s)"]
    return f"{_table(headings, rows)}\n\n`python -m benchmarks.studies.demo` ran these seeds on {result['machine']}."


def _kuhn() -> str:
    result = read_result("kuhn")
    runs = result["seeds"]
    steps = next(iter(runs.values()))["exploitability"]
    rows = [
        [seed, *(f"{value:.3f}" for value in own["exploitability"].values()), str(own["seconds"])]
        for seed, own in runs.items()
    ]
    headings = ["Seed", *(f"Step {step}" for step in steps), "Time (s)"]
    return f"{_table(headings, rows)}\n\n`python -m benchmarks.kuhn seeds` ran these seeds on {result['machine']}."


def _memory() -> str:
    result = read_result("league-memory")
    sizes = " and ".join(f"{held:,} MiB with {size} snapshots" for size, held in result["mebibytes"].items())
    command = "python -m benchmarks.kuhn memory"
    return f"In total, a run's processes used {sizes}, measured by `{command}` on {result['machine']}."


def _percent(share: float | None) -> str:
    return "" if share is None else f"{100 * share:.1f}"


def _with_interval(estimate: Estimate, form: str) -> str:
    mean = format(100 * estimate.mean, form)
    if estimate.low == estimate.high:
        return mean
    return f"{mean} [{100 * estimate.low:{form}}, {100 * estimate.high:{form}}]"


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(row) + " |" for row in (headings, *rows)]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])


if __name__ == "__main__":
    for path in pages():
        path.write_text(filled(path))
    draw_all()
