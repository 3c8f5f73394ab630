"""A study's figure: each arm's seeds, with their mean and its interval."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from verl_arena.results.intervals import mean_of


def draw(arms: Mapping[str, Sequence[float]], label: str, target: Path) -> None:
    """Scores are shown times 100."""
    figure = Figure(figsize=(6.4, 0.8 + 0.36 * len(arms)), layout="constrained")
    axes = figure.subplots()
    for row, scores in enumerate(arms.values()):
        points = [100 * score for score in scores]
        found = mean_of(points, (0, 100))
        reach = [[found.mean - found.low], [found.high - found.mean]]
        axes.plot(points, [row] * len(points), "o", color="0.6", alpha=0.5, markersize=4)
        axes.errorbar(found.mean, row, xerr=reach, fmt="D", color="#1f5fa8", capsize=3, markersize=5)
    axes.set_yticks(range(len(arms)), list(arms))
    axes.set_ylim(len(arms) - 0.5, -0.5)
    figure.supxlabel(f"{label}: each seed, and the mean with its 95% interval", size="medium")
    axes.grid(axis="x", color="0.92")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(target, dpi=110)
