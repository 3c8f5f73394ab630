"""A base for methods in which one role writes the problems that another then trains on."""

from dataclasses import dataclass
from pathlib import Path

from verl_arena.data.order import batch_at
from verl_arena.errors import ArenaError, explained
from verl_arena.recipe import Course, Recipe, Stage
from verl_arena.storage.episode_lines import problem_row, read_problem
from verl_arena.types.episode import Episode
from verl_arena.types.problem import Problem
from verl_arena.utils.json_lines import read_uncut, write_lines
from verl_arena.utils.seeds import derive_seed
from verl_arena.utils.validation import Count, NonNegative

_PROPOSAL = "proposal"
_POOL = "pool.jsonl"


@dataclass
class SelfPlay(Recipe):
    """A base recipe in which the role `challenger` writes problems and the role `solver` trains on them.

    The two roles train in alternating phases. Before each solver phase, the challenger fills a pool of problems. A
    subclass implements `workflow` and `grade` for both roles, and `problem_from` to decide what enters the pool.
    """

    iterations: Count = 3
    """The number of iterations. Each is a challenger phase followed by a solver phase."""
    challenger_steps: NonNegative = 5
    """The number of training steps in each challenger phase. With 0, the challenger is not trained."""
    solver_steps: Count = 15
    """The number of training steps in each solver phase."""
    batch_size: Count = 8
    """The number of problems per training step, in both phases."""
    proposals: Count = 64
    """The number of problems that the challenger proposes each time the solver's pool is filled."""

    def __post_init__(self) -> None:
        self._pool: list[Problem] = []
        self._filled_after: int | None = None

    def is_proposal(self, problem: Problem) -> bool:
        """Return whether `problem` is an empty placeholder that asks the challenger to write a problem."""
        return problem.source == _PROPOSAL

    def problem_from(self, proposal: Episode) -> Problem | None:
        """Return the problem that a graded challenger episode adds to the pool, or None to discard the proposal."""
        raise NotImplementedError

    def check(self) -> None:
        """Check that the roles `challenger` and `solver` exist, and that the subclass implements `problem_from`."""
        if not {"challenger", "solver"} <= self.settings.roles.keys():
            raise ArenaError("arena.roles: this recipe has a challenger and a solver.")
        if type(self).problem_from is SelfPlay.problem_from:
            raise ArenaError(f"{type(self).__name__} needs a method `problem_from`, which says what the pool keeps.")

    def course(self) -> Course:
        """Return a course with the total number of steps and no problems, since the challenger writes them."""
        header = [
            "data        the challenger generates the training problems: data.train_files is not read",
            f"phases      {self.iterations} x ({self.challenger_steps} challenger steps, a pool from "
            f"{self.proposals:,} proposals, {self.solver_steps} solver steps), {self.batch_size} problems per step",
        ]
        return Course([], [], self.iterations * (self.challenger_steps + self.solver_steps), header)

    def learners(self, step: int) -> set[str]:
        """Return the challenger's policies in a challenger phase, and the solver's in a solver phase."""
        role = self.settings.roles["solver" if self._solver_step(step) > 0 else "challenger"]
        return set(role.rotation) & self.settings.policies.keys()

    def batch(self, stage: Stage) -> list[Problem]:
        """Return placeholders in a challenger phase, and problems from a newly filled pool in a solver phase."""
        number = self._solver_step(stage.step)
        if number < 1:
            return _requests(range(self.batch_size))
        if self._filled_after != stage.step - number:
            stage.checkpoint()
            self._pool = self._new_pool(stage)
            self._filled_after = stage.step - number
        seed = derive_seed(self.settings.arena.seed, stage.step - number)
        return batch_at(self._pool, min(self.batch_size, len(self._pool)), number, seed)

    def waits_at(self, step: int) -> bool:
        """Return True for the first step of a solver phase, so that the fully updated challenger fills the pool."""
        return self._solver_step(step) == 1

    def save(self, folder: Path) -> None:
        """Write the pool of problems into the checkpoint."""
        write_lines(folder / _POOL, [{"filled_after": self._filled_after}, *map(problem_row, self._pool)])

    def load(self, folder: Path) -> None:
        """Read the pool of problems from the checkpoint."""
        with explained(f"Cannot read the pool of problems {folder / _POOL}", (OSError, ValueError, KeyError)):
            head, *rows = read_uncut(folder / _POOL)
            self._filled_after, self._pool = head["filled_after"], list(map(read_problem, rows))

    def _solver_step(self, step: int) -> int:
        """The step's number in its solver phase, from 1. It is 0 or less in a challenger phase."""
        return (step - 1) % (self.challenger_steps + self.solver_steps) + 1 - self.challenger_steps

    def _new_pool(self, stage: Stage) -> list[Problem]:
        """A problem that is written twice is kept once, as it was first."""
        by_text: dict[str, Problem] = {}
        # As many at a time as a step has episodes.
        at_once = self.batch_size * self.settings.samples
        for first in range(0, self.proposals, at_once):
            written = min(self.proposals, first + at_once)
            episodes = stage.play(_requests(range(first, written)), 1)
            for problem in filter(None, (self.problem_from(episode) for episode in episodes if not episode.ending)):
                by_text.setdefault(problem.text, problem)
            stage.run.announce(f"pool: kept {len(by_text):,} of {written:,} proposals")
        if by_text:
            return list(by_text.values())
        stage.run.write_episodes("pool", stage.step - 1, episodes)
        if not self._pool:
            raise ArenaError(
                f"The pool kept none of {self.proposals:,} proposals. Read the last ones in {stage.run.episodes}. "
                "More arena.recipe.proposals may help, or examples in the challenger's prompt."
            )
        # The solver may have outgrown the challenger, which is no reason to lose the rest of a run.
        stage.run.announce("warning: the pool kept no proposal, so the solver trains on the last pool again")
        return self._pool


def _requests(numbers: range) -> list[Problem]:
    """Each has its own id, and so its own group and seeds."""
    return [Problem("", id=f"{_PROPOSAL}-{number}", source=_PROPOSAL) for number in numbers]
