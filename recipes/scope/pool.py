"""The task pool that a solver phase trains on. It is saved as it fills, so a killed run goes on from there."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from verl_arena import ArenaError, Episode, Problem, Stage, read_lines, write_lines
from verl_arena.recipes.scope import judging
from verl_arena.recipes.scope.passages import Passages
from verl_arena.recipes.scope.problems import task_problem
from verl_arena.recipes.scope.settings import Options

FOLDER = "pools"
"""In the run folder. The config lists it in `arena.files.step_folders`."""

TOO_HARD, TOO_EASY, SAME_PASSAGE, SURPLUS = "too hard", "too easy", "same passage", "pool full"
FILTERS = (
    *(judging.NO_TASK, judging.ENTITIES, judging.GROUNDED, judging.NO_RUBRIC, judging.NO_ANSWER),
    *(TOO_HARD, TOO_EASY, SAME_PASSAGE, SURPLUS),
)


@dataclass
class Pool:
    step: int
    """It is filled by the policies as they are after this step."""
    tasks: list[dict[str, Any]] = field(default_factory=list)
    lost: dict[str, int] = field(default_factory=lambda: dict.fromkeys(FILTERS, 0))
    round: int = 0
    waiting: list[int] = field(default_factory=list)
    """The passages that this round has still to try."""
    done: bool = False
    reused: bool = False
    """No new task was kept, so these are the last pool's."""

    @classmethod
    def read(cls, folder: Path, step: int) -> "Pool":
        tasks, progress = _paths(folder, step)
        if not progress.exists():
            return cls(step)
        try:
            state = json.loads(progress.read_text())
            # The tasks are written first, so there may be more of them than the progress knows.
            rows = read_lines(tasks)[: state["tasks"]]
            if len(rows) < state["tasks"]:
                raise ValueError(f"it is cut short, with {len(rows)} of {state['tasks']} tasks")
            return cls(**state | {"tasks": rows})
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise ArenaError(
                f"Cannot read the task pool {tasks}: {error}. Without {progress.name}, the pool is filled again."
            ) from None

    def write(self, folder: Path) -> None:
        tasks, progress = _paths(folder, self.step)
        write_lines(tasks, self.tasks)
        write_lines(progress, [{**vars(self), "tasks": len(self.tasks)}])

    def problems(self) -> list[Problem]:
        return [Problem(**task["problem"] | {"context": ()}) for task in self.tasks]

    def metrics(self) -> dict[str, float]:
        kept = 0 if self.reused else len(self.tasks)
        tried = kept + sum(self.lost.values())
        lost = {f"pool/lost/{name.replace(' ', '_')}": count for name, count in self.lost.items()}
        return {"pool/tasks": len(self.tasks), "pool/yield": kept / max(1, tried), "pool/rounds": self.round, **lost}

    def fill(self, stage: Stage, passages: Passages, options: Options, last: "Pool | None" = None) -> None:
        wanted = options.pool.size or options.solver.steps * options.solver.batch
        size = min(wanted, len(passages))
        while not self.done:
            if not self.waiting:
                self.round += 1
                count = max(size - len(self.tasks), min(size, options.challenger.batch))
                self.waiting = passages.draw(count, self._name, without=(task["row"] for task in self.tasks))
            rows, self.waiting = self.waiting[: options.challenger.batch], self.waiting[options.challenger.batch :]
            problems = passages.problems(rows, self._name, options.pool.attempts)
            episodes = stage.play(problems, options.pool.candidates)
            for problem in problems:
                self._sift([episode for episode in episodes if episode.problem.id == problem.id], size, options)
            self.done = len(self.tasks) >= size or (self.round >= options.pool.rounds and not self.waiting)
            self.write(stage.run.path / FOLDER)
            if not self.tasks:
                stage.run.write_episodes("pool", self.step, episodes)
            stage.run.announce(f"task pool: {len(self.tasks)} of {size} in round {self.round}; {self._losses()}")
        if not self.tasks:
            if not (last and last.tasks):
                self._give_up(stage)
            # The solver may have outgrown the challenger, which is no reason to lose the rest of a run.
            self.tasks, self.reused = last.tasks, True
            self.write(stage.run.path / FOLDER)
        if self.reused:
            stage.run.announce(f"no new task was kept, so the solver trains on the last pool again; {self._losses()}")
        elif len(self.tasks) < wanted:
            why = f"the corpus has {size} passages" if len(self.tasks) == size else f"{self.round} rounds found no more"
            stage.run.announce(f"the solver trains on {len(self.tasks)} tasks, short of {wanted}: {why}")

    @property
    def _name(self) -> str:
        return f"pool-{self.step}-{self.round}"

    def _sift(self, candidates: Sequence[Episode], size: int, options: Options) -> None:
        """Keep at most one of a passage's tasks. There are none if all of its episodes failed."""
        by_nearness = options.pool.keep == "nearest"
        best = max(
            candidates, key=lambda e: (e.grade.correct, e.grade.score if by_nearness else -e.sample), default=None
        )
        lost = Counter[str]()
        for episode in candidates:
            details = episode.grade.details
            if not episode.grade.correct:
                lost[details.get("lost") or (TOO_HARD if details["g"] < options.pool.band[0] else TOO_EASY)] += 1
            elif episode is not best or len(self.tasks) >= size:
                lost[SURPLUS if episode is best else SAME_PASSAGE] += 1
            else:
                problem = asdict(task_problem(episode.problem, details["task"], details["criteria"]))
                self.tasks.append({"problem": problem, "g": details["g"], "row": episode.problem.extra["row"]})
        self.lost = {name: count + lost[name] for name, count in self.lost.items()}

    def _losses(self) -> str:
        return "lost: " + (", ".join(f"{name} {count}" for name, count in self.lost.items() if count) or "none")

    def _give_up(self, stage: Stage) -> NoReturn:
        # So that the next start, with other settings, tries afresh.
        for path in _paths(stage.run.path / FOLDER, self.step):
            path.unlink()
        counts = ", ".join(
            f"{name} {count}" for name, count in self.lost.items() if name not in (SAME_PASSAGE, SURPLUS)
        )
        raise ArenaError(
            f"The task pool is empty after {self.round} rounds. Of {sum(self.lost.values())} tasks, lost: {counts}. "
            f"Read the last ones in {stage.run.episodes}. A larger model may help, or an endpoint for the judges; "
            "arena.recipe.pool.band, arena.recipe.criteria and arena.recipe.gates loosen the filters."
        )


def _paths(folder: Path, step: int) -> tuple[Path, Path]:
    return folder / f"tasks_{step:06d}.jsonl", folder / f"progress_{step:06d}.json"
