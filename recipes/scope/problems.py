"""The two kinds of problem that SCOPE makes: a passage to write a task from, and a task to do."""

from typing import Any

from verl_arena import Problem, derive_seed
from verl_arena.rollout_workers.retrieval import Passage

PASSAGE, HELD_OUT, TASK = "scope/passage", "scope/held_out", "scope/task"


def passage_problem(passage: Passage, id: str, source: str, **extra: Any) -> Problem:
    return Problem(passage.contents, id=id, source=source, extra={"passage": passage.id, **extra})


def task_problem(origin: Problem, task: str, criteria: list[str]) -> Problem:
    """The rubric is the gold. Of the passage only its id and opening go along, to tell whether a search found it."""
    opening = " ".join(origin.text.split("\n", 1)[-1].split())[:80]
    extra = {"passage": origin.extra["passage"], "opening": opening}
    return Problem(task, criteria, f"task-{derive_seed(origin.id, task):016x}", TASK, extra)
