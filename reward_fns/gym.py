"""The reward for problems from `gym:NAME`: 1 for an answer to which the task's own scorer gives full marks."""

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

_EMPTY_BLOCK = re.compile(r"<answer>\s*</answer>$")
_SUM = re.compile(r"(?!.*\*\s*\*)[\d\s.+\-*/()]*", re.ASCII | re.DOTALL)
_LISTS = re.compile(r"""[\dA-Z\s_,'"\[\]-]*""", re.ASCII)
HARMLESS = {
    **dict.fromkeys(("countdown", "puzzle24"), _SUM),
    **dict.fromkeys(("binary_matrix", "n_queens", "spiral_matrix", "string_insertion"), _LISTS),
}
"""These tasks' scorers run the answer as code, so any other answer gets 0 without reaching them."""

# These scorers skip or misread what does not belong in an answer, and may still give full marks.
_FORMS = HARMLESS | {
    "complex_arithmetic": re.compile(r"(?!.*nan).*", re.IGNORECASE | re.DOTALL),
    "kakurasu": re.compile(r"[01\s,|`\[\]]*"),
    "sokoban": re.compile(r"[LRUD\s,]*"),
}


def compute_score(data_source: str, solution_str: str, ground_truth: Any, extra_info: Any = None) -> dict[str, Any]:
    if not extra_info or "task" not in extra_info:
        raise ArenaError("It scores only problems from data.train_files=gym:NAME.")
    task = extra_info["task"]
    dataset = _generator(task, json.dumps(extra_info["options"]))
    entry = scorer_entry(ground_truth, extra_info)
    answer = _answer(solution_str)
    if ground_truth == "":
        # The right result may be nothing at all, which a response has to say with an empty block.
        is_right = bool(_EMPTY_BLOCK.search(answer))
    else:
        is_right = _is_right(task, dataset, answer, entry)
    return {"score": float(is_right), "pred": answer[:200]}


def right_answer(gold: Any, extra_info: Any) -> str | None:
    """Return a response that should score, or None for a task that comes with no solution."""
    metadata = (extra_info or {}).get("metadata", {})
    if gold is None and "possible_answer" in metadata:
        gold = json.dumps(metadata["possible_answer"])
    if gold is None:
        gold = metadata.get("example_correct_answer")
    return None if gold is None else f"<answer>{gold}</answer>"


def _is_right(task: str, dataset: Any, answer: str, entry: dict[str, Any]) -> bool:
    """Partial marks do not count, since scorers give as much as 0.99 to an answer that ignores the question."""
    if not 0 < len(answer) <= MAX_CHARACTERS:
        return False
    if task in _FORMS and not _FORMS[task].fullmatch(answer):
        return False
    scorer = CHECKS.get(task, dataset.score_answer)
    try:
        return math.isclose(scorer(answer, entry), 1, rel_tol=1e-12)
    except Exception:
        # Scorers parse an answer with no guard, and raise whatever their parser does.
        return False


def _answer(response: str) -> str:
    """Return the last `<answer>` block, or else all that follows the reasoning; of that, the last `\\boxed{}`."""
    text = last_block(response, "answer") or after_reasoning(response) or ""
    boxed = [found.text for found in find_answers(text) if found.kind == "box" and found.text]
    return boxed[-1] if boxed else text.strip()


@functools.cache
def _generator(task: str, options: str) -> Any:
    return generator(task, json.loads(options))
