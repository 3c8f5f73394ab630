"""Agon's baseline: one policy answers alone, and is paid as a drafter is."""

from collections.abc import Sequence
from dataclasses import dataclass

from verl_arena import Play, Recipe
from verl_arena.recipes.agon.rewards import Weights, draft_reward, format_score


@dataclass
class Solo(Recipe):
    correct: float = Weights.correct
    format: float = Weights.format

    def check(self) -> None:
        self.settings.require_right_answers("Agon's baseline")

    async def credit(self, plays: Sequence[Play]) -> None:
        weights = Weights(self.correct, self.format)
        for play in plays:
            turn, grade = play.episode.final, play.episode.grade
            if grade.score is not None:
                turn.pay(**draft_reward(weights, bool(grade.correct), format_score(turn, grade)))
