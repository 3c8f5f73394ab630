"""The top of a run's page: its verdict, its first and last validation, and what a reader should not miss in them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from verl_arena.results.change import Change
from verl_arena.results.console import Row, named
from verl_arena.results.logged import Logged, main_measures
from verl_arena.results.measures import ACCURACY, PAYOFF, SCORE, Measure
from verl_arena.results.validation_lines import subset_rows, value_text

_PARTS = (
    (r"val/role/([^/]+)/", "the {}'s own answers"),
    (r"val/seating/([^/]+)/", "with the policies in the order {}"),
    (r"val/against/([^/]+)/([^/]+)/", "against {} as {}"),
    (r"val/seat/([^/]+)/", "in self-play as {}"),
)


def verdict(rows: Sequence[Row], logs: Mapping[int, Logged], changes: Sequence[Change]) -> list[str]:
    """Return a sentence for each measure, the main one first, or one that says why there is none."""
    if changes:
        return [change.sentence for change in changes]
    steps = max((row["step"] for row in rows), default=0)
    sentences = [] if steps else ["No training step has finished yet."]
    if validations := _validations(rows):
        last, logged = validations[-1], logs.get(validations[-1]["step"])
        for measure in _measures(last, [logged]):
            metric = f"val/{measure.key}"
            sentences.append(f"{metric} is {value_text(last, logged, metric, measure)} at step {last['step']}.")
    if steps:
        sentences.append("There are no two scored validations on the same problems, so no change can be given.")
    return [" ".join(sentences)]


def validation_table(rows: Sequence[Row], logs: Mapping[int, Logged]) -> dict[str, Any] | None:
    validations = _validations(rows)
    if not validations:
        return None
    shown = list({row["step"]: row for row in (validations[0], validations[-1])}.values())
    last = shown[-1]
    measures = _measures(last, [logs.get(row["step"]) for row in shown])
    table = []
    for label, prefix in _row_prefixes(last, logs.get(last["step"])):
        for measure in measures if prefix == "val/" else measures[:1]:
            metric = prefix + measure.key
            if metric in last:
                cells = [_cell(row, logs.get(row["step"]), metric, measure) for row in shown]
                table.append([{"text": label, "note": metric}, *cells])
    return {"head": ["", *(f"step {row['step']}" for row in shown)], "rows": table} if table else None


def roles_above_the_team(last: Logged) -> Iterator[str]:
    for role, scores in named(last.values, "val/role/", "/acc").items():
        paired = ACCURACY.compare(scores, last.values.get("val/acc", {}))
        if paired and paired.difference.mean > 1e-9:
            amount = ACCURACY.describe_difference(paired.difference)
            doubt = "" if paired.is_clear else ", which is within noise"
            yield f"At step {last.step} the {role} alone is correct more often than the team: {amount}{doubt}."


def _validations(rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if "val/count/episodes" in row]


def _measures(row: Row, logs: Sequence[Logged | None]) -> list[Measure]:
    """Return the measures that the row has. Without its log, that is all that were logged."""
    known = list(filter(None, logs))
    measures = main_measures(known) if known else [ACCURACY, SCORE, PAYOFF]
    return [measure for measure in measures if f"val/{measure.key}" in row]


def _row_prefixes(row: Row, logged: Logged | None) -> Iterator[tuple[str, str]]:
    opponents = " and ".join(named(row, "val/against/", "/payoff")) or "itself"
    yield f"against {opponents}, in all seats" if "val/payoff" in row else "the team's final answer", "val/"
    yield from subset_rows(row, logged)
    prefixes = dict.fromkeys(metric.rpartition("/")[0] + "/" for metric in row)
    for pattern, label in _PARTS:
        for prefix in prefixes:
            if match := re.fullmatch(pattern, prefix):
                yield label.format(*match.groups()), prefix


def _cell(row: Row, logged: Logged | None, metric: str, measure: Measure) -> dict[str, str]:
    if row.get(metric) is None:
        return {"text": "-"}
    estimate = logged.estimate(metric, row[metric]) if logged else None
    return {"text": format(row[metric], measure.form), "note": estimate.interval(measure.form) if estimate else ""}
