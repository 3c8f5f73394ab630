"""The reward for problems from `gym:NAME`: reasoning-gym's own scorers, less the wrong answers that they pay for."""

import functools
import json
import math
import re
from typing import Any

from verl_arena.data.gym import generator, scorer_entry
from verl_arena.errors import ArenaError
from verl_arena.reward_fns.answers.find import find_answers
from verl_arena.reward_fns.gym_checks import CHECKS
from verl_arena.text.reasoning import after_reasoning, last_block

MAX_CHARACTERS = 20_000
_CONSOLATION = 0.05
"""Many scorers pay up to this much for any text."""

_SUM = re.compile(r"(?!.*\*\s*\*)[\d\s.+\-*/()]*", re.ASCII | re.DOTALL)
_LISTS = re.compile(r"""[\dA-Z\s_,'"\[\]-]*""", re.ASCII)
HARMLESS = {
    **dict.fromkeys(("countdown", "puzzle24"), _SUM),
    **dict.fromkeys(("binary_matrix", "n_queens", "spiral_matrix", "string_insertion"), _LISTS),
}
"""These tasks' scorers run the answer as code, so any other answer gets 0 without reaching them."""

# This scorer gives full marks to NaN.
_FORMS = HARMLESS | {"complex_arithmetic": re.compile(r"(?!.*nan).*", re.IGNORECASE | re.DOTALL)}


def compute_score(data_source: str, solution_str: str, ground_truth: Any, extra_info: Any = None) -> dict[str, Any]:
    if not extra_info or "task" not in extra_info:
        raise ArenaError("It scores only problems from data.train_files=gym:NAME.")
    task = extra_info["task"]
    dataset = _generator(task, json.dumps(extra_info["options"]))
    entry = scorer_entry(ground_truth, extra_info)
    answer = _answer(solution_str)
    return {"score": _score(task, dataset, answer, entry), "pred": answer[:200]}


def right_answer(gold: Any, extra_info: Any) -> str | None:
    """Return a response that should score, or None for a task that comes with no solution."""
    metadata = (extra_info or {}).get("metadata", {})
    if gold is None and "possible_answer" in metadata:
        gold = json.dumps(metadata["possible_answer"])
    if gold is None:
        gold = metadata.get("example_correct_answer")
    return None if gold is None else f"<answer>{gold}</answer>"


def _score(task: str, dataset: Any, answer: str, entry: dict[str, Any]) -> float:
    if not 0 < len(answer) <= MAX_CHARACTERS:
        return 0.0
    if task in _FORMS and not _FORMS[task].fullmatch(answer):
        return 0.0
    scorer = CHECKS.get(task, dataset.score_answer)
    try:
        score = float(scorer(answer, entry))
    except Exception:
        # Scorers parse an answer with no guard, and raise whatever their parser does.
        return 0.0
    if math.isnan(score) or score <= _CONSOLATION or _pays_for_a_fragment(score, answer, entry["answer"]):
        return 0.0
    return min(1.0, score)


def _pays_for_a_fragment(score: float, answer: str, gold: Any) -> bool:
    """Tell whether the score is the gold's share of a longer answer, as when `-4` or `14` earns half for 4."""
    gold = str(gold).strip()
    return gold in answer and gold != answer and score == len(gold) / len(answer)


def _answer(response: str) -> str:
    """Return the last `<answer>` block, or else all that follows the reasoning; of that, the last `\\boxed{}`."""
    text = last_block(response, "answer") or after_reasoning(response) or ""
    boxed = [found.text for found in find_answers(text) if found.kind == "box" and found.text]
    return boxed[-1] if boxed else text.strip()


@functools.cache
def _generator(task: str, options: str) -> Any:
    return generator(task, json.loads(options))
