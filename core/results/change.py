"""How much a run has changed its validation accuracy, paired by problem."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean

from verl_arena.results.intervals import paired_difference
from verl_arena.storage.run_folder import RunFolder
from verl_arena.utils.json_lines import scan_lines


def change_line(run: RunFolder) -> str | None:
    """From the first validation that shares problems with the last one. A recipe may have replaced earlier ones."""
    paths = sorted(run.episodes.glob("val_*.jsonl"), key=_step)
    if len(paths) < 2:
        return None
    after = _accuracies(paths[-1])
    for path in paths[:-1]:
        before = _accuracies(path)
        differences = [after[problem] - before[problem] for problem in after if problem in before]
        if differences:
            return _describe(differences, _step(path))
    return None


def _describe(differences: list[float], since: int) -> str:
    change = paired_difference(differences)
    verdict = "a gain" if change.mean > 0 else "a loss"
    if change.within_noise:
        verdict = "within noise"
    points = f"{100 * change.mean:+.1f} points [{100 * change.low:+.1f}, {100 * change.high:+.1f}]"
    return f"change since step {since}: {points}, paired over {len(differences)} problems: {verdict}"


def _accuracies(path: Path) -> dict[str, float]:
    verdicts = defaultdict(list)
    for line in scan_lines(path):
        episode = line.parse()
        if episode["score"] is not None:
            verdicts[episode["problem"]["id"]].append(episode["correct"])
    return {problem: fmean(own) for problem, own in verdicts.items()}


def _step(path: Path) -> int:
    return int(path.stem.rpartition("_")[2])
