"""A recipe made ready to play: its workflow, reward and credit rule, on some sampler."""

import asyncio
import copy
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from importlib import resources
from typing import Any

import yaml

from verl_arena.credit.pipeline import Crediting
from verl_arena.episode import Episode, Grade, Turn
from verl_arena.errors import ArenaError
from verl_arena.models.settings import load_tokenizer
from verl_arena.play.grading import Grader
from verl_arena.play.play import Play, Rules, Workflow
from verl_arena.play.speaker import Models
from verl_arena.problem import Problem
from verl_arena.recipe import Recipe, load_recipe
from verl_arena.samplers.endpoint import ChatEndpoint
from verl_arena.sampling import Sampler
from verl_arena.settings import Settings
from verl_arena.text.chat import Chat
from verl_arena.utils.loading import load_async_function, user_traceback

BUILT_IN_REWARDS: dict[str, str] = yaml.safe_load(
    (resources.files("verl_arena.configs") / "rewards.yaml").read_text("utf-8")
)
"""Each one's module, by its name."""


class Arena:
    """Building one loads and checks everything that the config names. Set `sampler` before playing."""

    sampler: Sampler

    def __init__(self, settings: Settings, tokenizer: Any = None) -> None:
        self.settings = settings
        self.recipe = load_recipe(settings)
        self.workflow = _load_workflow(settings, self.recipe)
        self._crediting = Crediting(settings, default_rule=self.recipe.credit)
        self.grader = Grader(settings, BUILT_IN_REWARDS)
        self.endpoints = {
            name: ChatEndpoint(seat.endpoint, f"arena.roles.{name}.endpoint")
            for name, seat in settings.seats.items()
            if seat.endpoint
        }
        if tokenizer is None:
            tokenizer = load_tokenizer(settings.model)
        self.chat = Chat(tokenizer, settings.model.chat_template_kwargs, settings.arena.reasoning_markers)
        self.recipe.chat = self.chat

    async def train(
        self, problem: Problem, samples: int, step: int, seating: Mapping[str, str] | None = None
    ) -> list[Episode]:
        """Play a problem at a training step, and give each turn its reward. With branching, more episodes return."""
        seating = seating or self.settings.seating(step)
        plays = [self._new_play(problem, sample, step, seating, training=True) for sample in range(samples)]
        episodes = await self._play(plays)
        while self.settings.arena.branching:
            trunk = self._trunk(plays)
            plays = trunk.branches(range(len(episodes), len(episodes) + samples))
            if not plays:
                break
            episodes += [replace(branch, trunk=trunk.sample) for branch in await self._play(plays)]
        return episodes

    async def validate(
        self, problem: Problem, samples: int, seating: Mapping[str, str], muted: Collection[str] = ()
    ) -> list[Episode]:
        """Play a problem with the validation settings. The seeds never change, so two validations are paired."""
        plays = [self._new_play(problem, sample, 0, seating, training=False) for sample in range(samples)]
        return await self._play(plays, muted)

    async def answer(
        self, problem: Problem, seating: Mapping[str, str], limits: Mapping[str, Any]
    ) -> tuple[Turn, list[Turn]]:
        """Play a problem that has no gold. `limits` replace fields of every role's `Sampling`."""
        with _named_failures(problem):
            return await self._new_play(problem, 0, 0, seating, training=False).answer(limits)

    def with_workflow(self, workflow: Workflow, settings: Settings) -> "Arena":
        """On the same sampler and reward functions, and without the recipe's own grading and figures."""
        other = copy.copy(self)
        other.settings = settings
        other.workflow = workflow
        other.recipe = Recipe()
        return other

    async def close(self) -> None:
        for endpoint in self.endpoints.values():
            await endpoint.close()

    def _new_play(self, problem: Problem, sample: int, step: int, seating: Mapping[str, str], training: bool) -> Play:
        rules = Rules(self.settings, self.workflow, self._grade)
        models = Models(self.sampler, self.chat, self.endpoints)
        return Play(rules, models, problem, sample, step, seating, training)

    def _trunk(self, plays: list[Play]) -> Play:
        """The play whose history the next group shares. Of equals it is the first, and so a random one."""
        if self.settings.arena.branching == "first":
            return plays[0]
        return max(plays, key=lambda play: play.episode.grade.score or 0.0)

    async def _grade(self, play: Play, turn: Turn) -> Grade:
        own = await self.recipe.grade(play, turn)
        return own or await self.grader.grade(play.problem, turn.text)

    async def _play(self, plays: list[Play], muted: Collection[str] = ()) -> list[Episode]:
        async def one(play: Play) -> None:
            await play.start(muted)
            await self.recipe.measure(play)

        with _named_failures(plays[0].problem):
            await asyncio.gather(*map(one, plays))
            if plays[0].training:
                await self._crediting.apply(plays)
        for play in plays:
            play.episode.cost = dict(play.cost)
        return [play.episode for play in plays]


def _load_workflow(settings: Settings, recipe: Recipe) -> Workflow:
    if named := load_async_function(settings.arena.workflow, "arena.workflow"):
        return named
    asks_one_role = getattr(recipe.workflow, "__func__", None) is Recipe.workflow
    if asks_one_role and len(settings.roles) > 1:
        raise ArenaError("With several roles, arena.workflow must say who speaks: give it a path and a name.")
    return recipe.workflow


@contextmanager
def _named_failures(problem: Problem) -> Iterator[None]:
    try:
        yield
    except ArenaError:
        raise
    except Exception:
        raise ArenaError(f"An episode of problem {problem.id} failed.\n{user_traceback()}") from None
