"""reasoning-gym's own scorers, for problems from `gym:NAME`."""

import functools
import json
import re
from typing import Any

from verl_arena.data.gym import generator
from verl_arena.errors import ArenaError
from verl_arena.reward_fns.answers.find import final_answers
from verl_arena.text.reasoning import after_reasoning, last_block

MAX_CHARACTERS = 20_000

_SUM = re.compile(r"(?!.*\*\s*\*)[\d\s.+\-*/()]*", re.ASCII | re.DOTALL)
_LISTS = re.compile(r"""[\dA-Z\s_,'"\[\]-]*""", re.ASCII)
HARMLESS = {
    **dict.fromkeys(("countdown", "puzzle24"), _SUM),
    **dict.fromkeys(("binary_matrix", "n_queens", "spiral_matrix", "string_insertion"), _LISTS),
}
"""These tasks' scorers run the answer as code, so any other answer gets 0 without reaching them."""


def compute_score(data_source: str, solution_str: str, ground_truth: Any, extra_info: Any = None) -> dict[str, Any]:
    if not extra_info or "task" not in extra_info:
        raise ArenaError("It scores only problems from data.train_files=gym:NAME.")
    task, answer = extra_info["task"], _answer(solution_str)
    score = 0.0
    if 0 < len(answer) <= MAX_CHARACTERS and (task not in HARMLESS or HARMLESS[task].fullmatch(answer)):
        entry = {"question": extra_info["question"], "answer": ground_truth, "metadata": extra_info["metadata"]}
        score = float(_generator(task, json.dumps(extra_info["options"])).score_answer(answer, entry))
    return {"score": min(1.0, max(0.0, score)), "pred": answer[:200]}


def _answer(text: str) -> str:
    """The last `<answer>` block or `\\boxed{}`, or else all that follows the reasoning."""
    boxed = [found.text for found in final_answers(text) if found.kind == "box" and found.text]
    return last_block(text, "answer") or (boxed[-1] if boxed else after_reasoning(text) or "").strip()


@functools.cache
def _generator(task: str, options: str) -> Any:
    return generator(task, json.loads(options))
