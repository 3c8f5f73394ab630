"""How much a run has changed its validation scores, paired by problem."""

from collections.abc import Sequence
from dataclasses import dataclass

from verl_arena.results.intervals import value_of
from verl_arena.results.logged import Logged, Reader, main_measures, read_log
from verl_arena.results.measures import Measure, Paired
from verl_arena.storage.run_folder import RunFolder

_MOST_TRIED = 20
"""How many validations at each end of a run are tried, so that a long run is not read whole."""


@dataclass(frozen=True)
class Change:
    measure: Measure
    steps: tuple[int, int]
    means: tuple[float, float]
    """Before and after, on the problems that both validations have."""
    paired: Paired

    @property
    def verdict(self) -> str:
        if not self.paired.is_clear:
            return "within noise"
        return "a gain" if self.paired.difference.mean > 0 else "a loss"

    @property
    def line(self) -> str:
        """For the console, under the two validations."""
        return f"change since step {self.steps[0]}: val/{self.measure.key} {self._amount}: {self.verdict}"

    @property
    def sentence(self) -> str:
        before, after = (format(mean, self.measure.form) for mean in self.means)
        verb = {"a gain": "rose", "a loss": "fell"}.get(self.verdict, "shows no clear change,")
        span = f"from {before} at step {self.steps[0]} to {after} at step {self.steps[1]}"
        return f"val/{self.measure.key} {verb} {span}. That is {self._amount}: {self.verdict}."

    @property
    def _amount(self) -> str:
        count = self.paired.problems
        amount = self.measure.describe_difference(self.paired.difference)
        return f"{amount}, paired over {count} problem{'s' * (count != 1)}"


def changes_of(run: RunFolder, read: Reader = read_log) -> Sequence[Change]:
    """Compare the last scored validation with the first that shares problems with it. A recipe may replace them."""
    logs = run.episode_logs("val")
    if len(logs) < 2:
        return []
    last = next((logged for logged in map(read, reversed(logs[-_MOST_TRIED:])) if logged.is_scored), None)
    if not last:
        return []
    for first in (read(log) for log in logs[:_MOST_TRIED] if log.step < last.step):
        changes = [_change(measure, first, last) for measure in main_measures([first, last])]
        if any(changes):
            return list(filter(None, changes))
    return []


def _change(measure: Measure, first: Logged, last: Logged) -> Change | None:
    metric = f"val/{measure.key}"
    before, after = first.values.get(metric, {}), last.values.get(metric, {})
    paired = measure.compare(after, before)
    if not paired:
        return None
    shared = [problem for problem in after if problem in before]
    start, end = (value_of(metric, {problem: scores[problem] for problem in shared}) for scores in (before, after))
    return Change(measure, (first.step, last.step), (start, end), paired)
