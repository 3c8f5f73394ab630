"""Each role's credit at the start and at the end of a run that replays its episodes."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from verl_arena.results.console import Row, named
from verl_arena.results.intervals import estimate_of
from verl_arena.results.logged import Logged

_MOST_STEPS = 10
"""At each end of the run."""


def credit_table(rows: Sequence[Row], logs: Sequence[Logged]) -> dict[str, Any] | None:
    """Return a row for each role, from the training logs. A run with no credit rule, replay or judge has no table."""
    metrics = dict.fromkeys(metric for logged in logs for metric in logged.values)
    credited = named(metrics, "credit/")
    has_replays = any(row.get("cost/tokens", 0) > row.get("train/tokens", 0) for row in rows)
    if not logs or not (credited or has_replays or "blame/found" in metrics):
        return None
    count = min(_MOST_STEPS, max(1, len(logs) // 4))
    first, last = logs[:count], logs[-count:]
    ends = [first, last] if len(logs) > 1 else [last]

    head = ["role", *(f"credit, {_steps(end)}" for end in ends)]
    has_blame = bool(named(metrics, "blame/role/"))
    if has_blame:
        head.append(f"share of first errors, {_steps(last)}")
    table = []
    for role in credited | named(metrics, "role/", "/reward"):
        metric = f"credit/{role}" if role in credited else f"role/{role}/reward"
        cells = [_cell(end, metric, "+.3f") for end in ends]
        blame = [_cell(last, f"blame/role/{role}", ".0%")] if has_blame else []
        table.append([{"text": role, "note": metric}, *cells, *blame])
    return {"head": head, "rows": table} if table else None


def _steps(logs: Sequence[Logged]) -> str:
    first, last = logs[0].step, logs[-1].step
    if first == last:
        return f"step {first}"
    return f"steps {first} to {last}" if len(logs) > last - first else f"{len(logs)} steps from {first} to {last}"


def _cell(logs: Sequence[Logged], metric: str, form: str) -> dict[str, str]:
    pooled = defaultdict[str, list[float]](list)
    for logged in logs:
        for problem, values in logged.values.get(metric, {}).items():
            pooled[problem] += values
    if not pooled:
        return {"text": "-"}
    estimate = estimate_of(metric, pooled)
    return {"text": format(estimate.mean, form), "note": estimate.interval(form)}
