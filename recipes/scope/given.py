"""SCOPE's baseline: the solver learns from tasks and rubrics that somebody has written."""

from dataclasses import dataclass, replace
from functools import cached_property

from verl_arena import ArenaError, Course, Problem, Stage, batch_at, read_problems
from verl_arena.recipes.scope.problems import TASK
from verl_arena.recipes.scope.recipe import Scope
from verl_arena.reward_fns.rubric import read_gold

_DEMO = "preset:facts"


@dataclass
class GivenTasks(Scope):
    tasks: str | list[str] | None = None
    """Files of problems, read as `data.train_files` is in other recipes. Each one's gold is its rubric."""

    def check(self) -> None:
        super().check()
        if not self.tasks or (self.tasks == f"{_DEMO}/train" and self.corpus != _DEMO):
            raise ArenaError(
                "arena.recipe.tasks must name a file of prompts for your corpus, with rubrics as ground truths."
            )
        if self.challenger.steps:
            raise ArenaError("arena.recipe.challenger.steps must be 0, since the tasks are given.")

    def course(self) -> Course:
        course = super().course()
        batch = min(self.solver.batch, len(self._given))
        header = [line for line in course.header if not line.startswith(("phases", "generations", "filters"))]
        header += [
            f"tasks       {len(self._given)} given, {batch} per step",
            f"generations at most {batch * self.settings.samples * self._most_generations():,} per step",
        ]
        return replace(course, train=[*course.train, *self._given], header=header)

    def batch(self, stage: Stage) -> list[Problem]:
        return batch_at(self._given, min(self.solver.batch, len(self._given)), stage.step, self.settings.arena.seed)

    def waits_at(self, step: int) -> bool:
        return False

    def _most_generations(self) -> int:
        return self.settings.roles["solver"].max_calls + 2 + max(len(task.answer) for task in self._given)

    @cached_property
    def _given(self) -> list[Problem]:
        return [_task(problem) for problem in read_problems(self.tasks or (), self.settings.arena.data.columns)]


def _task(problem: Problem) -> Problem:
    try:
        criteria, weights, _ = read_gold(problem.answer)
    except ArenaError as error:
        raise ArenaError(f"arena.recipe.tasks, at {problem.text[:60]!r}: {error}") from None
    return replace(problem, answer=criteria, source=TASK, extra={"weights": weights})
