"""The metric by which runs are compared when the user names none."""

from collections.abc import Sequence

from verl_arena.results.logged import main_measures, read_log
from verl_arena.results.measures import ACCURACY, PAYOFF, SCORE
from verl_arena.results.report.sampling import spread
from verl_arena.storage.run_folder import RunFolder

_MOST_RUNS = 8


def headline_metric(runs: Sequence[RunFolder]) -> str:
    """Return the main measure of the runs' first and last validations, which their own reports lead with too."""
    logs = [log for run in spread(runs, _MOST_RUNS) for log in spread(run.episode_logs("val"), 2)]
    if logs:
        return f"val/{main_measures(list(map(read_log, logs)))[0].key}"
    logged = {metric for run in runs for row in run.read_metrics() for metric in row}
    metrics = (f"val/{measure.key}" for measure in (PAYOFF, ACCURACY, SCORE))
    return next((metric for metric in metrics if metric in logged), "val/acc")
