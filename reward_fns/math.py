"""The reward for a maths problem: 1 when the response's final answer equals the gold."""

import numbers
from decimal import Decimal
from typing import Any

# Absolute imports, because verl may load this file by its path.
from verl_arena.errors import ArenaError
from verl_arena.reward_fns.answers import pool
from verl_arena.reward_fns.answers.find import final_answers, find_answers
from verl_arena.reward_fns.answers.values import bare, equal

TIME_LIMIT = 5.0


def compute_score(
    data_source: str, solution_str: str, ground_truth: Any, extra_info: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Grades the last answer stated after the reasoning block.

    `format` is 1 when the response marks exactly one answer, however often it repeats it. `timeout` is 1 when the
    comparison was given up, which scores 0. The keys never vary, because verl stacks them across a batch.
    """
    golds = _golds(ground_truth, data_source)
    answers = final_answers(solution_str)
    pred = (answers[-1].text or "") if answers else ""
    verdicts = _verdicts(golds, pred) if pred else []
    texts = {answer.text or "" for answer in answers}
    well_formed = bool(pred) and answers[-1].kind != "sentence" and all(t == pred or equal(t, pred) for t in texts)
    score = float(True in verdicts)
    return {
        "score": score,
        "acc": score,
        "format": float(well_formed),
        "timeout": int(not score and None in verdicts),
        "pred": pred,
    }


def _verdicts(golds: list[str], pred: str) -> list[bool | None]:
    quick = [equal(gold, pred) for gold in golds]
    if True in quick:
        return [True]
    undecided = [gold for gold, verdict in zip(golds, quick, strict=True) if verdict is None]
    return [pool.check(gold, pred, TIME_LIMIT) for gold in undecided]


def _golds(gold: Any, source: str) -> list[str]:
    """The acceptable answers, as text."""
    # Parquet rows hold NumPy arrays and scalars.
    gold = gold.tolist() if hasattr(gold, "tolist") else gold
    if isinstance(gold, list | tuple) and gold:
        return [text for item in gold for text in _golds(item, source)]
    if isinstance(gold, float):
        gold = format(Decimal(repr(gold)), "f") if Decimal(gold).is_finite() else None
    if isinstance(gold, str | numbers.Number):
        marked = find_answers(str(gold))
        text = marked[-1].text if marked else str(gold)
        if text and bare(text):
            return [text]
    if gold is None:
        cause = "is missing"
    elif isinstance(gold, str | list | tuple):
        cause = "is empty or has an unclosed box" if gold else "is empty"
    else:
        cause = f"is a {type(gold).__name__}"
    raise ArenaError(
        f"The gold answer of a {source!r} problem {cause}. The math reward needs text, a number or a list of them: "
        "check the data's answer column, or choose another reward function."
    )
