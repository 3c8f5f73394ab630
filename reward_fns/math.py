"""The reward for a maths problem: 1 when the response's final answer equals the gold."""

import itertools
import numbers
from decimal import Decimal
from typing import Any

# Absolute imports, because verl may load this file by its path.
from verl_arena.errors import ArenaError
from verl_arena.reward_fns.answers import pool
from verl_arena.reward_fns.answers.find import find_answers
from verl_arena.reward_fns.answers.options import options_in, pick_in, picks_right
from verl_arena.reward_fns.answers.statement import readings
from verl_arena.reward_fns.answers.unworked import is_unworked
from verl_arena.reward_fns.answers.values import bare, equal
from verl_arena.text.reasoning import after_reasoning

TIME_LIMIT = 5.0
"""In seconds of CPU time, for one comparison."""
_LONGEST_ANSWER = 30
"""In words. A longer gold is a worked solution."""


def compute_score(
    data_source: str, solution_str: str, ground_truth: Any, extra_info: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Grades the last answer stated after the reasoning block.

    `format` is 1 when the response marks exactly one answer, however often it repeats it. `timeout` is 1 when the
    comparison was given up, which scores 0. The keys never vary, because verl stacks them across a batch.
    """
    golds = _golds(ground_truth, data_source)
    visible = after_reasoning(solution_str) or ""
    answers = find_answers(visible)
    stated = readings(visible, answers) if answers else [""]
    pred = stated[0]
    verdicts = _verdicts(golds, stated, options_in(extra_info)) if pred else []
    last = answers[-1].text if answers else None
    texts = {answer.text or "" for answer in answers}
    well_formed = (
        bool(last) and answers[-1].kind != "sentence" and all(t == last or equal(t, last or "") for t in texts)
    )
    score = float(True in verdicts)
    return {
        "score": score,
        "acc": score,
        "format": float(well_formed),
        "timeout": int(not score and None in verdicts),
        "pred": pred,
    }


def right_answer(gold: Any, extra_info: Any = None) -> str:
    """A response that should score. A worked solution has to mark its answer itself."""
    text = _golds(gold, "")[0]
    return text if len(text.split()) > _LONGEST_ANSWER else f"\\boxed{{{text}}}"


def _verdicts(golds: list[str], stated: list[str], options: dict[str, str]) -> list[bool | None]:
    undecided = []
    for gold, pred in itertools.product(golds, stated):
        verdict = picks_right(gold, pred, options, equal)
        if verdict is None and not equal(gold, pred):
            gold, pred = _without_letter(gold), _without_letter(pred)
        if verdict is None:
            verdict = False if is_unworked(gold, pred) else equal(gold, pred)
        if verdict:
            return [True]
        if verdict is None:
            undecided.append((gold, pred))
    return [pool.check(gold, pred, TIME_LIMIT) for gold, pred in undecided]


def _without_letter(answer: str) -> str:
    """The 36 of `(D) 36`."""
    pick = pick_in(answer)
    return pick.text if pick and pick.text and len(pick.letters) == 1 else answer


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
        text = readings(str(gold), marked)[0] if marked else str(gold)
        if text and bare(text):
            return [text]
    if gold is None:
        cause = "is missing"
    elif isinstance(gold, str | list | tuple):
        cause = "is empty or has an unclosed box" if gold else "is empty"
    else:
        cause = f"is a {type(gold).__name__}"
    raise ArenaError(
        f"The ground truth of a {source!r} problem {cause}. The math reward needs text, a number or a list of them: "
        "check the data's answer column, or choose another reward function."
    )
