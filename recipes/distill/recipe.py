"""The student samples, and each of its tokens earns log p_teacher - log p_student."""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import dataclass

from verl_arena import ArenaError, Distillation, Episode, Play, Problem, Recipe, Team, Turn

KL = "distill/kl"


@dataclass
class Distill(Recipe):
    """Its options are verl's `distillation` keys."""

    distils = True

    def check(self) -> None:
        if not self.settings.distillation:
            raise ArenaError("This recipe needs distillation.enabled=true.")
        if not self.settings.learning_roles:
            raise ArenaError("There is no student. Assign a policy to a role that is not a teacher.")
        if len(self.settings.learning_roles) > 1 and not any(self.settings.arena.workflow.values()):
            raise ArenaError(
                f"{' and '.join(self.settings.learning_roles)} are all students. Give a teacher its `teaches`, or say "
                "which role generates when in arena.workflow."
            )
        if self.settings.arena.branching:
            raise ArenaError("arena.branching does not go with distillation, whose token rewards need no group.")

    async def workflow(self, problem: Problem, team: Team) -> Turn:
        return await team[self.settings.learning_roles[0]].say(final=True)

    async def teachers_logprobs(self, play: Play, turn: Turn) -> list[float] | None:
        """Override this to show the teacher more than the student saw. With None, the turn has no teacher."""
        return await play.logprobs(turn, self.options.teacher_for(play.problem.source))

    async def measure(self, play: Play) -> None:
        """Validation needs the KL too, so the token rewards are set here, and not in `credit`."""
        students = self.settings.learning_roles
        turns = [turn for turn in play.episode.turns if turn.role in students and turn.prompt_ids and turn.tokens]
        await asyncio.gather(*(self._teach(play, turn) for turn in turns))

    async def credit(self, plays: Sequence[Play]) -> None:
        if self.options.uses_task_rewards:
            await super().credit(plays)

    def learn(self, step: int, episodes: Sequence[Episode]) -> dict[str, float]:
        return _mean_kl(episodes)

    def measure_validation(self, episodes: Sequence[Episode]) -> dict[str, float]:
        return _mean_kl(episodes)

    @property
    def options(self) -> Distillation:
        assert self.settings.distillation
        return self.settings.distillation

    async def _teach(self, play: Play, turn: Turn) -> None:
        teacher = await self.teachers_logprobs(play, turn)
        if teacher is None:
            return
        # Not `turn.logprobs`, which have the temperature and top-p, and a rounding that Adam would take for a signal.
        student = await play.logprobs(turn, turn.role)
        gains = [theirs - ours for theirs, ours in zip(teacher, student, strict=True)]
        limit = self.options.clamp or math.inf
        turn.token_rewards = [self.options.weight * max(-limit, min(limit, gain)) for gain in gains]
        turn.notes["kl"] = -sum(gains) / turn.tokens


def _mean_kl(episodes: Sequence[Episode]) -> dict[str, float]:
    """Estimate the KL from the student to its teacher, as the mean over all sampled tokens."""
    turns = [turn for episode in episodes for turn in episode.turns if "kl" in turn.notes]
    tokens = sum(turn.tokens for turn in turns)
    return {KL: sum(turn.notes["kl"] * turn.tokens for turn in turns) / tokens} if tokens else {}
