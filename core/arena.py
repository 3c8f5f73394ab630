"""A recipe made ready to play: its workflow, reward and credit rule, on some sampler."""

import asyncio
import copy
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import replace
from importlib import resources
from typing import Any, TypeVar

import yaml

from verl_arena.credit.pipeline import Crediting
from verl_arena.errors import ArenaError
from verl_arena.recipe import Recipe, load_recipe
from verl_arena.rollout.failing import failing_as
from verl_arena.rollout.game import check_game, game_of
from verl_arena.rollout.generator import Listener, Models
from verl_arena.rollout.grading import Grader
from verl_arena.rollout.play import Play, Rules, Workflow, attempt
from verl_arena.rollout.players import load_players
from verl_arena.samplers.endpoint import ChatEndpoint
from verl_arena.settings.game import GameSettings
from verl_arena.settings.run import Settings
from verl_arena.text.chats import Chats
from verl_arena.toolkit.kit import Toolkit
from verl_arena.types.episode import Episode
from verl_arena.types.match import Match
from verl_arena.types.problem import Problem
from verl_arena.types.sampling import Sampler
from verl_arena.types.turn import Turn
from verl_arena.utils.loading import load_async_function
from verl_arena.utils.retry import waiting
from verl_arena.utils.time_limits import limited

T = TypeVar("T")

BUILT_IN_REWARDS: dict[str, str] = yaml.safe_load(
    (resources.files("verl_arena.configs") / "rewards.yaml").read_text("utf-8")
)
"""Each one's module, by its name."""


class Arena:
    """Building one loads and checks everything that the config names. Set `sampler` before playing."""

    sampler: Sampler
    on_turn: Callable[[Turn], None] | None = None

    def __init__(self, settings: Settings, tokenizer: Any = None, is_checked: bool = False) -> None:
        """`is_checked`: the rewards have been tried already, so a server that is down by now is waited for."""
        self.recipe = load_recipe(settings)
        self.settings = settings = self.recipe.settings
        self.workflow = _load_workflow(settings, self.recipe)
        self.crediting = Crediting(settings, self.recipe.credit if _overrides(self.recipe, "credit") else None)
        if self.game:
            self._check_game()
        elif settings.arena.league:
            raise ArenaError("arena.league needs a game: a workflow that is declared `-> Outcome`.")
        self._grouping = self.crediting.grouping(settings, self.game)
        self.players = load_players(self.game, settings) if self.game else {}
        self.grader = Grader(settings, BUILT_IN_REWARDS, is_checked)
        self.endpoints = {
            name: ChatEndpoint(seat.endpoint, f"arena.roles.{name}.endpoint")
            for name, seat in settings.seats.items()
            if seat.endpoint
        }
        self.toolkit = Toolkit(settings)
        self.chats = Chats(settings, tokenizer)
        self.chat = self.recipe.chat = self.chats.main
        chooses_blindly = _overrides(self.recipe, "batch") and not _overrides(self.recipe, "waits_at")
        if settings.arena.off_policy_steps and chooses_blindly:
            raise ArenaError(
                "arena.off_policy_steps=1 chooses a step's problems before the step before has trained. This recipe "
                "chooses its own, so it must say in `waits_at` which steps cannot be played early."
            )

    @property
    def game(self) -> GameSettings | None:
        return game_of(self.settings, self.workflow)

    async def train(
        self,
        problem: Problem,
        samples: int,
        step: int,
        seating: Mapping[str, str] | None = None,
        match: Match | None = None,
    ) -> list[Episode]:
        """Roll out a problem at a training step, and give each turn its reward.

        Failed episodes return too, with their `failure`. With branching, more than `samples` return.
        """
        seating = self.settings.seating_in(match, seating or self.settings.seating(step))
        plays = self._new_plays(problem, samples, step, seating, training=True)
        episodes = await self._play(plays, match=match)
        while self.settings.arena.branching and (trunk := self._trunk(plays)):
            plays = trunk.branches(range(len(episodes), len(episodes) + samples))
            if not plays:
                break
            episodes += [replace(branch, trunk=trunk.sample) for branch in await self._play(plays)]
        return episodes

    async def validate(
        self,
        problem: Problem,
        samples: int,
        seating: Mapping[str, str],
        muted: Collection[str] = (),
        match: Match | None = None,
    ) -> list[Episode]:
        """Play a problem with the validation settings. The seeds never change, so two validations are paired."""
        plays = self._new_plays(problem, samples, 0, self.settings.seating_in(match, seating), training=False)
        return await self._play(plays, muted, match)

    async def probe(self, seating: Mapping[str, str]) -> dict[str, float]:
        (play,) = self._new_plays(Problem("", id="probe"), 1, 0, seating, training=False)
        with waiting(self.settings.arena.service_wait_minutes):
            return await self._alone(self.recipe.probe(play), "The recipe's probe")

    async def answer(
        self, problem: Problem, seating: Mapping[str, str], limits: Mapping[str, Any], listener: Listener | None = None
    ) -> tuple[Turn, list[Turn]]:
        """Play a problem that has no gold. `limits` replace fields of every role's `Sampling`."""
        (play,) = self._new_plays(problem, 1, 0, seating, training=False)
        return await self._alone(play.answer(limits, listener), f"An episode of problem {problem.id}")

    def with_workflow(self, workflow: Workflow, settings: Settings) -> "Arena":
        """On the same sampler and reward functions, and without the recipe's own grading and figures."""
        other = copy.copy(self)
        other.settings = settings
        other.workflow = workflow
        other.recipe = Recipe()
        return other

    async def close(self) -> None:
        await self.toolkit.close()
        for other in (*self.endpoints.values(), *self.players.values()):
            if isinstance(other, ChatEndpoint):
                await other.close()

    def _new_plays(
        self, problem: Problem, samples: int, step: int, seating: Mapping[str, str], training: bool
    ) -> list[Play]:
        recipe_grade = self.recipe.grade if _overrides(self.recipe, "grade") else None
        rules = Rules(self.settings, self.workflow, self.grader, recipe_grade, self._grouping, self.game)
        models = Models(self.sampler, self.chats, self.endpoints, self.toolkit, self.players, self.on_turn)
        return [Play(rules, models, problem, sample, step, seating, training) for sample in range(samples)]

    def _check_game(self) -> None:
        check_game(self.settings)
        self.crediting.check_for_game()

    def _trunk(self, plays: list[Play]) -> Play | None:
        """Return the play whose history the next group shares. Of equals it is the first, and so a random one."""
        complete = (play for play in plays if play.is_complete)
        if self.settings.arena.branching == "first":
            return next(complete, None)
        return max(complete, key=lambda play: play.episode.grade.score or 0.0, default=None)

    async def _play(self, plays: list[Play], muted: Collection[str] = (), match: Match | None = None) -> list[Episode]:
        async def roll_out(play: Play) -> None:
            await play.start(muted, match)
            if play.is_complete:
                await self.recipe.measure(play)

        try:
            with waiting(self.settings.arena.service_wait_minutes):
                await asyncio.gather(*(attempt(roll_out(play), [play]) for play in plays))
                # A workflow may return payoffs without having declared it.
                if any(play.episode.outcomes for play in plays):
                    self._check_game()
                if plays[0].training:
                    await self.crediting.apply(plays)
        finally:
            for play in plays:
                play.end()
        return [play.episode for play in plays]

    async def _alone(self, work: Awaitable[T], name: str) -> T:
        """Await work that has no group to be left out of, so that its failure is raised."""
        with failing_as(name):
            return await limited(work, self.settings.arena.episode_timeout)


def _load_workflow(settings: Settings, recipe: Recipe) -> Workflow:
    if named := load_async_function(settings.arena.workflow, "arena.workflow"):
        return named
    if not _overrides(recipe, "workflow") and len(settings.roles) > 1:
        raise ArenaError("With several roles, arena.workflow must say who speaks: give it a path and a name.")
    return recipe.workflow


def _overrides(recipe: Recipe, hook: str) -> bool:
    return getattr(getattr(recipe, hook), "__func__", None) is not getattr(Recipe, hook)
