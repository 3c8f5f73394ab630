"""Specialists behind a learned router. In training only the chosen candidate is graded."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from verl_arena import (
    ArenaError,
    Count,
    Episode,
    Play,
    Positive,
    Problem,
    Recipe,
    Share,
    Team,
    Turn,
    derive_seed,
    predicted_reward,
)
from verl_arena.recipes.cofi.router import Example, Router
from verl_arena.recipes.cofi.settings import RouterSettings
from verl_arena.rollout_workers.routing import route


@dataclass
class Routing(Recipe):
    router: RouterSettings = RouterSettings()
    """The router, a small network that scores the candidate answers."""
    temperature: tuple[Positive, Positive] = (1.0, 0.7)
    """The router's softmax temperature at the first step and at `anneal_steps`. It is annealed linearly."""
    epsilon: tuple[Share, Share] = (0.05, 0.03)
    """The router's rate of uniform exploration at the first step and at `anneal_steps`. It is annealed linearly."""
    anneal_steps: Count | None = None
    """The step at which `temperature` and `epsilon` reach their final values."""
    specialties: dict[str, list[str]] = field(default_factory=dict)
    """For each role, the keywords that mark a problem as its specialty.

    They are used only for the `routing/specialization` metric.
    """

    def __post_init__(self) -> None:
        self._steps_done = 0

    def check(self) -> None:
        self.settings.require_right_answers("The router")
        if not min(self.epsilon) > 0:
            raise ArenaError("arena.recipe.epsilon must be above 0, so that any candidate may get graded.")
        unknown = [role for role in self.specialties if role not in self.settings.arena.roles]
        if unknown:
            raise ArenaError(f"arena.recipe.specialties.{unknown[0]}: there is no such role.")
        steps = self.anneal_steps
        if steps and steps <= self.router.warmup:
            raise ArenaError(
                f"All {steps} steps lie in the router's warm-up, so no policy would learn. "
                f"Train for longer, or lower arena.recipe.router.warmup={self.router.warmup}."
            )

    @cached_property
    def _router(self) -> Router:
        return Router(self.router, len(self.settings.roles), derive_seed(self.settings.arena.seed, "router"))

    async def workflow(self, problem: Problem, team: Team) -> Turn:
        def score(problem: Problem, candidates: Sequence[Turn]) -> list[float]:
            return self._router.scores(*self.router_input(problem, candidates))

        progress = min(1.0, self._steps_done / max(1, (self.anneal_steps or 1) - 1))
        temperature, epsilon = (first + (last - first) * progress for first, last in (self.temperature, self.epsilon))
        return await route(problem, team, score, temperature, epsilon)

    def router_input(self, problem: Problem, candidates: Sequence[Turn]) -> tuple[str, list[str]]:
        """What the router reads of the problem and of each candidate. A subclass may show it less, or more."""
        return problem.text, [turn.text for turn in candidates]

    async def measure(self, play: Play) -> None:
        episode, stats = play.episode, play.episode.stats
        (choice,) = episode.choices
        stats |= {f"routing/share/{turn.role}": turn is episode.final for turn in choice.candidates}
        stats["routing/entropy"] = -sum(turn.notes["chance"] * math.log(turn.notes["chance"]) for turn in episode.turns)
        if specialist := self._specialist(play.problem):
            stats["routing/specialization"] = episode.final.role == specialist
        if episode.grade.score is None:
            return
        if not 0 <= episode.grade.score <= 1:
            raise ArenaError(
                f"The router predicts a score from 0 to 1, and got {episode.grade.score:g}. Use one of verl-arena's "
                "built-in rewards, or declare your function's arena.reward.range."
            )
        stats["routing/brier"] = (predicted_reward(choice.scores[choice.chosen]) - episode.grade.score) ** 2
        if not play.training:
            stats["routing/oracle_acc"] = any([(await play.grade(turn)).correct for turn in choice.candidates])
            stats["routing/regret"] = stats["routing/oracle_acc"] - bool(episode.grade.correct)

    def learners(self, step: int) -> set[str]:
        return super().learners(step) if step > self.router.warmup else set()

    def learn(self, step: int, episodes: Sequence[Episode]) -> dict[str, float]:
        router, self._steps_done = self._router, step
        routed = [episode for episode in episodes if episode.choices]
        for episode in routed:
            if episode.grade.score is not None:
                problem, (candidate,) = self.router_input(episode.problem, [episode.final])
                tokens = router.encode(problem, candidate)
                chance = episode.final.notes["chance"]
                router.buffer.append(Example(tokens, episode.choices[0].chosen, episode.grade.score, chance))
        replays = self.router.replays if step > self.router.warmup else self.router.warmup_replays
        seeds = (derive_seed(self.settings.arena.seed, "replay", step, n) for n in range(replays) if router.buffer)
        losses = [router.replay(seed) for seed in seeds]
        metrics: dict[str, float] = {"buffer": len(router.buffer)}
        if routed:
            choice = routed[0].choices[0]
            metrics |= {"temperature": choice.temperature, "epsilon": choice.epsilon}
        if losses:
            metrics["loss"] = fmean(losses)
        return {f"router/{name}": value for name, value in metrics.items()}

    def snapshot(self) -> Any:
        return self._steps_done, self._router.network.state_dict()

    def restore(self, snapshot: Any) -> None:
        self._steps_done, weights = snapshot
        self._router.network.load_state_dict(weights)

    def save(self, folder: Path) -> None:
        folder.mkdir()
        self._router.save(folder / "router.safetensors")
        (folder / "router.json").write_text(json.dumps({"step": self._steps_done, "roles": list(self.settings.roles)}))

    def load(self, folder: Path) -> None:
        self._router.load(folder / "router.safetensors")
        about = json.loads((folder / "router.json").read_text())
        if about["roles"] != list(self.settings.roles):
            raise ArenaError(f"The router in {folder} chooses among {about['roles']}, and arena.roles differs.")
        self._steps_done = about["step"]

    def _specialist(self, problem: Problem) -> str | None:
        """The role with the most of its words in the problem, if there is one such role."""
        words = set(re.findall(r"\w+|\S", problem.text.lower()))
        hits = {role: len(words & {word.lower() for word in own}) for role, own in self.specialties.items()}
        best = [role for role, count in hits.items() if count and count == max(hits.values())]
        return best[0] if len(best) == 1 else None
