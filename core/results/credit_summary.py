"""Credited episodes as text: who earned the reward, and where failures began."""

from collections.abc import Sequence
from statistics import fmean

from verl_arena.results.console import printable, table
from verl_arena.results.intervals import estimate_of
from verl_arena.results.measures import numbers_by_key
from verl_arena.results.metrics import means
from verl_arena.results.transcript import CREDIT_HEADER, credit_row, verdict
from verl_arena.types.episode import Episode
from verl_arena.types.message import spelled_out


def summary(episodes: Sequence[Episode]) -> str:
    failures = sum(episode.grade.failed for episode in episodes)
    cost = means(episode.cost for episode in episodes)
    verdicts = [episode.grade.correct for episode in episodes if episode.grade.correct is not None]
    counts = f", {sum(verdicts)} correct and {failures} wrong" if verdicts else ""
    lines = [
        f"{len(episodes)} episodes{counts}. "
        f"Each cost {cost['generations']:.1f} generations and {cost['tokens']:.0f} tokens."
    ]
    nobody = means(episode.stats for episode in episodes).get("credit/nobody/score")
    if nobody is not None:
        lines.append(f"With every role replaced by its baseline, the score is {nobody:.3f}.")
    seats = dict.fromkeys((turn.role, turn.occurrence) for episode in episodes for turn in episode.turns)
    roles = dict.fromkeys(role for role, _ in seats)
    header = ["credit", "95% interval", "first errors", "repairs"]
    lines += ["", table([["role", *header], *([role, *_row(episodes, role, None)] for role in roles)])]
    if len(seats) > len(roles):
        rows = ([f"{role} #{n + 1}", *_row(episodes, role, n)] for role, n in seats)
        lines += ["", table([["message", *header], *rows])]
    return "\n".join(lines)


def describe_episode(episode: Episode) -> str:
    rows = [[*credit_row(turn), _shown(spelled_out(turn.message))] for turn in episode.turns]
    return f"{verdict(episode.grade)}: {_shown(episode.problem.text)}\n{table([[*CREDIT_HEADER, 'text'], *rows])}"


def _row(episodes: Sequence[Episode], role: str, occurrence: int | None) -> list[str]:
    credits = []
    notes = []
    for episode in episodes:
        turns = [turn for turn in episode.turns if turn.role == role and occurrence in (None, turn.occurrence)]
        notes += [turn.notes for turn in turns]
        if rewards := [turn.reward for turn in turns if turn.reward is not None]:
            # A role that speaks twice gets its credit twice, unless the rule has split it by message.
            of_role = episode.stats.get(f"credit/{role}") if occurrence is None else None
            credits.append((episode.problem.id, fmean(rewards) if of_role is None else of_role))
    counts = [str(sum(name in note for note in notes)) for name in ("first_error", "repair")]
    if not credits:
        return ["-", "-", *counts]
    estimate = estimate_of("credit", numbers_by_key(credits))
    return [f"{estimate.mean:+.3f}", estimate.interval("+.3f"), *counts]


def _shown(text: str) -> str:
    line = printable(text)
    return line if len(line) <= 90 else f"{line[:55]} ... {line[-30:]}"
