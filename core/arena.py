"""A recipe made ready to play: its workflow, reward and credit rule, on some sampler."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from verl_arena.chat import Chat
from verl_arena.crediting import Crediting
from verl_arena.episode import Episode, Turn
from verl_arena.errors import ArenaError
from verl_arena.grading import Grader
from verl_arena.loading import load_async_function, load_object, options_of, user_traceback
from verl_arena.model import load_tokenizer
from verl_arena.parsing import parse
from verl_arena.play import Play
from verl_arena.problem import Problem
from verl_arena.recipe import Recipe
from verl_arena.samplers import Sampler
from verl_arena.samplers.endpoint import ChatEndpoint
from verl_arena.settings import Settings


class Arena:
    """Building one loads and checks everything that the config names. Set `sampler` before playing."""

    sampler: Sampler

    def __init__(self, settings: Settings, tokenizer: Any = None) -> None:
        self.settings = settings
        self.recipe = load_recipe(settings)
        self.workflow = load_async_function(settings.arena.workflow, "arena.workflow") or self.recipe.workflow
        if getattr(self.workflow, "__func__", None) is Recipe.workflow and len(settings.roles) > 1:
            raise ArenaError("With several roles, arena.workflow must say who speaks: give it a path and a name.")
        self._crediting = Crediting(settings, self.recipe)
        self.grader = Grader(settings)
        self.endpoints = {
            name: ChatEndpoint(seat.endpoint, f"arena.roles.{name}.endpoint")
            for name, seat in settings.seats.items()
            if seat.endpoint
        }
        model = settings.model
        self.chat = self.recipe.chat = Chat(
            load_tokenizer(model) if tokenizer is None else tokenizer,
            model.chat_template_kwargs,
            settings.arena.reasoning_markers,
        )

    async def train(
        self, problem: Problem, samples: int, step: int, seating: Mapping[str, str] | None = None
    ) -> list[Episode]:
        """Play a problem at a training step, and give each turn its reward."""
        seating = seating or self.settings.seating(step)
        return await self._play([Play(self, problem, n, step, seating, True) for n in range(samples)])

    async def validate(self, problem: Problem, samples: int, seating: Mapping[str, str]) -> list[Episode]:
        """Play a problem with the validation settings. The seeds never change, so two validations are paired."""
        return await self._play([Play(self, problem, n, 0, seating, False) for n in range(samples)])

    async def answer(
        self, problem: Problem, seating: Mapping[str, str], limits: Mapping[str, Any]
    ) -> tuple[Turn, list[Turn]]:
        """Play a problem that has no gold. `limits` replace fields of every role's `Sampling`."""
        with _named_failures(problem):
            return await Play(self, problem, 0, 0, seating, False).answer(limits)

    async def close(self) -> None:
        for endpoint in self.endpoints.values():
            await endpoint.close()

    async def _play(self, plays: list[Play]) -> list[Episode]:
        async def one(play: Play) -> None:
            await play.start()
            await self.recipe.measure(play)

        with _named_failures(plays[0].problem):
            await asyncio.gather(*map(one, plays))
            if plays[0].training:
                await self._crediting.apply(plays)
        for play in plays:
            play.episode.cost = dict(play.cost)
        return [play.episode for play in plays]


@contextmanager
def _named_failures(problem: Problem) -> Iterator[None]:
    try:
        yield
    except ArenaError:
        raise
    except Exception:
        raise ArenaError(f"An episode of problem {problem.id} failed.\n{user_traceback()}") from None


def load_recipe(settings: Settings) -> Recipe:
    spec = settings.arena.recipe
    kind = load_object(spec, "arena.recipe") if spec.get("name") or spec.get("path") else Recipe
    if not (isinstance(kind, type) and issubclass(kind, Recipe)):
        raise ArenaError(f"arena.recipe.name: {spec['name']} is not a subclass of verl_arena.Recipe.")
    recipe = parse(kind, options_of(spec), "arena.recipe")
    recipe.settings = settings
    recipe.check()
    return recipe
