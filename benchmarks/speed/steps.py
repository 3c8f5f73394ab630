"""The workflow and the credit rule of the timed steps. Each problem says who answers it, and whether it is flat."""

from typing import Any, ClassVar

from verl_arena import Play, Problem, Recipe, Stage, Team, Turn


class Handed(Recipe):
    """Plays the problems that the timing trainer hands it."""

    problems: ClassVar[list[Problem]] = []

    def batch(self, stage: Stage) -> list[Problem]:
        return self.problems


async def assigned(problem: Problem, team: Team) -> Turn:
    return await team[problem.extra["role"]].say()


async def alternate(play: Play) -> None:
    play.episode.final.pay(score=0 if play.problem.extra["flat"] else play.sample % 2)


def by_length(solution_str: str, **unused: Any) -> float:
    """A reward that a random model earns about half the time."""
    return float(len(solution_str.encode(errors="replace")) % 2)
