"""Short-answer questions: exact match and token F1, after SQuAD's normalisation."""

import json
import string
import unicodedata
from collections import Counter
from typing import Any

from verl_arena.errors import ArenaError
from verl_arena.text.reasoning import after_reasoning, last_block


def compute_score(
    data_source: str, solution_str: str, ground_truth: Any, extra_info: dict[str, Any] | None = None, metric: str = "em"
) -> dict[str, Any]:
    """The answer is the last `<answer>` block, or with no such tag all that follows the reasoning.

    The gold is one answer, a list of accepted ones, or Search-R1's `{"target": [...]}`. `metric` is `em` or `f1`.
    """
    check(metric)
    block = last_block(solution_str, "answer")
    visible = after_reasoning(solution_str) or ""
    words = _words(block or ("" if "<answer>" in visible else visible))
    golds = [_words(str(gold)) for gold in _golds(ground_truth)]
    scores = {"em": float(bool(words) and words in golds), "f1": max(_f1(words, gold) for gold in golds)}
    return {"score": scores[metric], "acc": scores["em"], **scores, "format": float(block is not None)}


def check(metric: str = "em") -> None:
    if metric not in ("em", "f1"):
        raise ArenaError(f"The qa reward's metric is em or f1, not {metric!r}.")


def from_json_text(gold: Any) -> Any:
    """A list or a dict that a text column holds as JSON. Anything else stays as it is."""
    try:
        return json.loads(gold) if isinstance(gold, str) and gold.lstrip().startswith(("[", "{")) else gold
    except ValueError:
        return gold


def _golds(gold: Any) -> list[Any]:
    gold = from_json_text(gold)
    if isinstance(gold, dict):
        gold = gold.get("target", gold.get("text"))
    golds = gold.tolist() if hasattr(gold, "tolist") else gold
    golds = list(golds) if isinstance(golds, list | tuple) else [golds]
    if not golds or None in golds:
        raise ArenaError(f"The qa reward needs a gold answer, or a list of them, not {gold!r}.")
    return [int(one) if isinstance(one, float) and one.is_integer() else one for one in golds]


def _words(text: str) -> list[str]:
    kept = (c for c in text.casefold() if c not in string.punctuation and unicodedata.category(c)[0] != "P")
    words = "".join(kept).split()
    # An answer such as "A" is not to be normalised away.
    return [word for word in words if word not in ("a", "an", "the")] or words


def _f1(words: list[str], gold: list[str]) -> float:
    shared = (Counter(words) & Counter(gold)).total()
    return 2 * shared / (len(words) + len(gold)) if shared else 0.0
