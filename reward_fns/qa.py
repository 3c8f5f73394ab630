"""Short-answer questions: exact match and token F1."""

from collections import Counter
from typing import Any

from verl_arena.data.golds import by_plain_key, from_json_text
from verl_arena.errors import ArenaError
from verl_arena.reward_fns.answers.options import options_in, picks_right
from verl_arena.reward_fns.answers.words import signs_differ, words_of
from verl_arena.text.reasoning import after_reasoning, last_block

_GOLD_FIELDS = ("target", "text", "value", "aliases")
_NORMALIZED_FIELDS = ("normalizedvalue", "normalizedaliases")


def compute_score(
    data_source: str, solution_str: str, ground_truth: Any, extra_info: dict[str, Any] | None = None, metric: str = "em"
) -> dict[str, Any]:
    """The answer is the last `<answer>` block, or with no such tag all that follows the reasoning.

    The gold is one answer, or accepted ones as a list or in Search-R1's, SQuAD's or TriviaQA's form.
    `metric` is `em` or `f1`.
    """
    check(metric)
    block = last_block(solution_str, "answer")
    visible = after_reasoning(solution_str) or ""
    answer = block or ("" if "<answer>" in visible else visible)
    matches = [_match(gold, answer, options_in(extra_info)) for gold in _golds(ground_truth)]
    scores = {"em": max(exact for exact, _ in matches), "f1": max(f1 for _, f1 in matches)}
    return {"score": scores[metric], "acc": scores["em"], **scores, "format": float(block is not None)}


def check(metric: str = "em") -> None:
    if metric not in ("em", "f1"):
        raise ArenaError(f"The qa reward's metric is em or f1, not {metric!r}.")


def right_answer(gold: Any, extra_info: Any = None) -> str:
    return f"<answer>{_golds(gold)[0]}</answer>"


def _golds(gold: Any) -> list[str]:
    golds = _flattened(gold)
    if not golds:
        raise ArenaError(f"The qa reward needs a ground-truth answer, or a list of them, not {gold!r:.200}.")
    return golds


def _flattened(gold: Any) -> list[str]:
    parsed = from_json_text(gold.tolist() if hasattr(gold, "tolist") else gold)
    if isinstance(parsed, dict):
        return _in_fields(by_plain_key(parsed))
    if isinstance(parsed, list | tuple):
        return [text for item in parsed for text in _flattened(item)]
    return [] if parsed is None or not str(parsed).strip() else [str(parsed)]


def _in_fields(fields: dict[str, Any]) -> list[str]:
    written = _flattened([fields.get(name) for name in _GOLD_FIELDS])
    normalized = _flattened([fields.get(name) for name in _NORMALIZED_FIELDS])
    # TriviaQA's own normalization makes "ab" of "AB+", which is another answer.
    signless = {_letters(gold) for gold in written if not "".join(words_of(gold)).isalnum()}
    return written + [gold for gold in normalized if _letters(gold) not in signless]


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, "".join(words_of(text))))


def _match(gold: str, answer: str, options: dict[str, str]) -> tuple[float, float]:
    """Exact match and F1."""
    if options:
        right = picks_right(gold, answer.strip(), options, lambda a, b: words_of(a) == words_of(b))
        if right is not None:
            return float(right), float(right)
    if signs_differ(gold, answer):
        return 0.0, 0.0
    words, wanted = words_of(answer), words_of(gold)
    return float(bool(words) and words == wanted), _f1(words, wanted)


def _f1(words: list[str], gold: list[str]) -> float:
    shared = (Counter(words) & Counter(gold)).total()
    return 2 * shared / (len(words) + len(gold)) if shared else 0.0
