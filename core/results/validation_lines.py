"""A validation as lines for the console: each metric by name, with its interval."""

from collections.abc import Iterator, Sequence

from verl_arena.results import console
from verl_arena.results.change import changes_of
from verl_arena.results.console import Row
from verl_arena.results.logged import Logged, validation_at
from verl_arena.results.measures import Measure
from verl_arena.results.subsets import SEATING, mean_of_subsets
from verl_arena.storage.run_folder import RunFolder

_NOT_THE_RECIPES = ("acc", "score", "payoff", "win", "draw", "tokens")


def validation_lines(run: RunFolder, row: Row, shown: Sequence[str] = ()) -> list[str]:
    """Describe one validation, and then each of its files and sources. `shown` names further metrics."""
    logged = validation_at(run, row["step"])
    parts = [
        f"validation at step {row['step']}: {_scores(row, logged, shown)}",
        *console.failed_part(row, "val/count/"),
    ]
    rows = [
        [console.printable(label), ", ".join(_values(row, logged, prefix, named=False))]
        for label, prefix in subset_rows(row, logged)
    ]
    return [" | ".join(parts), *console.table(rows).splitlines()]


def before_and_after(run: RunFolder, shown: Sequence[str] = ()) -> Iterator[str]:
    """Yield the first and the last validation, the change between them, and the run's failures."""
    rows = run.read_metrics()
    validations = [row for row in rows if "val/count/episodes" in row]
    if len(validations) > 1:
        for label, row in (("before", validations[0]), ("after", validations[-1])):
            yield f"{label:<7}step {row['step']:<4} {_scores(row, validation_at(run, row['step']), shown)}"
    yield from (change.line for change in changes_of(run))
    yield from console.failure_lines(rows)


def subset_rows(row: Row, logged: Logged | None) -> Iterator[tuple[str, str]]:
    """Yield a label and its metrics' prefix for each file and each source, if there are several, and for their mean."""
    if not logged:
        return
    ending = f"/{logged.measures[0].key}"
    for kind in logged.kinds:
        start = f"val/{kind}/"
        for metric in logged.values:
            if metric.startswith(start) and metric.endswith(ending) and metric in row:
                name = metric.removeprefix(start).removesuffix(ending)
                yield f"{kind} {name}", f"{start}{name}/"
        if f"val/{mean_of_subsets(kind)}{ending}" in row:
            yield f"mean of {kind}s", f"val/{mean_of_subsets(kind)}/"


def value_text(row: Row, logged: Logged | None, metric: str, measure: Measure) -> str:
    estimate = logged.estimate(metric, row[metric]) if logged else None
    return estimate.describe(measure.form) if estimate else format(row[metric], measure.form)


def _scores(row: Row, logged: Logged | None, shown: Sequence[str]) -> str:
    """Describe a validation by its outcome, the recipe's top-level and shown metrics, and its seats' payoffs."""
    parts = []
    if outcome := ", ".join(_values(row, logged, "val/", named=True)):
        is_game = "val/payoff" in row
        parts.append(outcome if is_game else f"{outcome} over {row['val/count/episodes']:.0f} episodes")
        if logged and not is_game and (seatings := _seatings(row, logged.measures[0])):
            parts[0] += f" ({seatings})"
    chosen = {key.rpartition("/")[2]: row[f"val/{key}"] for key in shown if f"val/{key}" in row}
    for name, value in (console.named(row, "val/") | chosen).items():
        if name not in _NOT_THE_RECIPES:
            parts.append(f"{name} {console.number_text(value, '.3f')}")
    return " | ".join([*parts, *console.payoff_parts(row, "val/")]) or "no episode has a score"


def _values(row: Row, logged: Logged | None, prefix: str, named: bool) -> Iterator[str]:
    for measure in logged.measures if logged else ():
        metric = prefix + measure.key
        if metric in row:
            yield f"{metric if named else measure.key} {value_text(row, logged, metric, measure)}"


def _seatings(row: Row, measure: Measure) -> str:
    by_name = console.named(row, f"val/{SEATING}/", f"/{measure.key}")
    return ", ".join(f"{name} {value:{measure.form}}" for name, value in by_name.items())
