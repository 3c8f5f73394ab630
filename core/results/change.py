"""How much a run has changed its validation score, paired by problem."""

from collections.abc import Sequence

from verl_arena.results.logged import episode_logs, logged_episodes
from verl_arena.results.measures import Measure, Scores, measure_of, numbers_by_key, score_of
from verl_arena.results.payoffs import against_opponents
from verl_arena.storage.run_folder import RunFolder, step_in
from verl_arena.types.episode import Episode


def change_line(run: RunFolder) -> str | None:
    """Compare the last validation with the first that shares problems with it. A recipe may replace its problems."""
    logs = episode_logs(run, "val")
    if len(logs) < 2:
        return None
    last = logged_episodes(logs.pop())
    measure = measure_of(last)
    for log in logs:
        paired = measure.compare(_scores(last, measure), _scores(logged_episodes(log), measure))
        if not paired:
            continue
        change = paired.difference
        verdict = "a gain" if change.mean > 0 else "a loss"
        if change.within_noise or paired.problems == 1:
            verdict = "within noise"
        amount = measure.describe_difference(change)
        return f"change since step {step_in(log)}: {amount}, paired over {paired.problems} problems: {verdict}"
    return None


def _scores(episodes: Sequence[Episode], measure: Measure) -> Scores:
    return numbers_by_key((episode.problem.id, score_of(episode, measure)) for episode in against_opponents(episodes))
