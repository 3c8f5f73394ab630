"""The two kinds of problem that SCOPE makes: a passage to write a task from, and a task to do."""

from verl_arena import Problem, derive_seed

PASSAGE, HELD_OUT, TASK = "scope/passage", "scope/held_out", "scope/task"


def task_problem(origin: Problem, task: str, criteria: list[str]) -> Problem:
    """The rubric is the gold. Of the passage only its id and opening go along, to tell whether a search found it."""
    opening = " ".join(origin.text.split("\n", 1)[-1].split())[:80]
    extra = {"passage": origin.extra["passage"], "opening": opening}
    return Problem(task, criteria, f"task-{derive_seed(origin.id, task):016x}", TASK, extra)
