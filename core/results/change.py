"""How much a run has changed its validation accuracy or payoff, paired by problem."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean

from verl_arena.results.intervals import UNBOUNDED, mean_of, paired_difference
from verl_arena.storage.run_folder import RunFolder
from verl_arena.utils.json_lines import readable_rows


def change_line(run: RunFolder) -> str | None:
    """From the first validation that shares problems with the last one. A recipe may have replaced earlier ones."""
    paths = sorted(run.episodes.glob("val_*.jsonl"), key=_step)
    if len(paths) < 2:
        return None
    after, is_game = _scores(paths[-1])
    for path in paths[:-1]:
        before, _ = _scores(path)
        differences = [after[problem] - before[problem] for problem in after if problem in before]
        if len(differences) > (1 if is_game else 0):
            return _describe(differences, _step(path), is_game)
    return None


def _scores(path: Path) -> tuple[dict[str, float], bool]:
    """Of a validation's log, and whether it is a game's. That is scored against its rivals, if it had any."""
    verdicts, in_self_play, against_rivals = (defaultdict[str, list[float]](list) for _ in range(3))
    for episode in readable_rows(path, "problem", finished=True):
        if episode.get("failure"):
            continue
        problem = episode["problem"]["id"]
        if match := episode.get("match"):
            against_rivals[problem].append(episode["outcomes"][match["role"]])
        elif "outcomes" in episode:
            in_self_play[problem] += episode["outcomes"].values()
        elif episode["score"] is not None:
            verdicts[problem].append(episode["correct"])
    scores = against_rivals or in_self_play or verdicts
    return {problem: fmean(own) for problem, own in scores.items()}, bool(in_self_play)


def _describe(differences: list[float], since: int, is_game: bool) -> str:
    change = mean_of(differences, UNBOUNDED) if is_game else paired_difference(differences)
    verdict = "a gain" if change.mean > 0 else "a loss"
    if change.within_noise:
        verdict = "within noise"
    amount = f"{100 * change.mean:+.1f} points [{100 * change.low:+.1f}, {100 * change.high:+.1f}]"
    if is_game:
        amount = f"{change.mean:+.3f} in payoff [{change.low:+.3f}, {change.high:+.3f}]"
    unit = "deals" if is_game else "problems"
    return f"change since step {since}: {amount}, paired over {len(differences)} {unit}: {verdict}"


def _step(path: Path) -> int:
    return int(path.stem.rpartition("_")[2])
