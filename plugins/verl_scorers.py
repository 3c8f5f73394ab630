"""verl's own scorers, as the built-in reward `verl`."""

import functools
import threading
from typing import Any

from verl.utils.reward_score import default_compute_score

from verl_arena.errors import ArenaError
from verl_arena.rollout.verl_sources import kind_of

RANGE = None
"""Some give 0 or 1 and some -1 or 1, and a run in verl trains on those as they are."""

_slots = functools.cache(threading.Semaphore)


def compute_score(
    data_source: str,
    solution_str: str,
    ground_truth: Any,
    extra_info: Any = None,
    sandbox_fusion_url: str | None = None,
    max_concurrent: int = 64,
    memory_limit_mb: int = 1024,
) -> Any:
    kind = kind_of(data_source)
    if kind is None:
        raise ArenaError(
            f"verl has no scorer for the data_source {data_source!r}. Set arena.reward.name to math, qa or code, "
            "or name a function in reward.custom_reward_function.path."
        )
    if kind == "code" and not sandbox_fusion_url:
        raise ArenaError(
            f"verl's scorer for {data_source} would run the model's programs on this machine with no sandbox. Set "
            f"reward.sandbox_fusion.url, or use the built-in sandbox with +arena.reward.by_source.{data_source}=code."
        )
    sandbox = sandbox_fusion_url, _slots(max_concurrent), memory_limit_mb
    return default_compute_score(data_source, solution_str, ground_truth, extra_info, *sandbox)


def right_answer(ground_truth: Any, extra_info: Any) -> str | None:
    """Write the gold in every form that one of the scorers looks for. A program's tests make no answer."""
    gold = next(iter(ground_truth.get("target", ())), None) if isinstance(ground_truth, dict) else ground_truth
    if not isinstance(gold, str | int | float) or str(gold).startswith('{"'):
        return None
    return f"<answer>{gold}</answer>\n\\boxed{{{gold}}}\n#### {gold}\nAnswer: {gold}"
