"""A recipe made ready to play: its workflow, reward and credit rule, on some sampler."""

import asyncio
import copy
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import replace
from importlib import resources
from typing import Any, TypeVar

import yaml

from verl_arena.credit.candidates import Candidates
from verl_arena.credit.pipeline import Crediting, check_rewards
from verl_arena.credit.shaping import grade_own_turns
from verl_arena.errors import ArenaError, Refusals
from verl_arena.recipe import Recipe, load_recipe, overrides
from verl_arena.rollout.command import Command
from verl_arena.rollout.conversations import Conversations
from verl_arena.rollout.failing import failing_as
from verl_arena.rollout.game import check_game, game_of
from verl_arena.rollout.gateway.access import Gateway
from verl_arena.rollout.generator import Listener, Models
from verl_arena.rollout.grading import Grader
from verl_arena.rollout.play import Play, Rules, Workflow, attempt, not_replayable
from verl_arena.rollout.players import load_players
from verl_arena.rollout.record import Request
from verl_arena.rollout.team import refuse_own_prompting
from verl_arena.samplers.endpoint import ChatEndpoint
from verl_arena.settings.arena import CommandSettings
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
from verl_arena.utils.validation import parse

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
        with Refusals() as refusals:
            with refusals.noted():
                self.workflow, self.is_replayable = _load_workflow(settings, self.recipe)
            with refusals.noted():
                self.crediting = Crediting(settings, self.recipe.credit if overrides(self.recipe, "credit") else None)
            with refusals.noted():
                self._check_together()
                self._grouping = self.crediting.grouping(settings, self.game)
                self.players = load_players(self.game, settings) if self.game else {}
            with refusals.noted():
                self.grader = Grader(settings, BUILT_IN_REWARDS, is_checked)
            with refusals.noted():
                self.endpoints = {
                    name: ChatEndpoint(seat.endpoint, f"arena.roles.{name}.endpoint")
                    for name, seat in settings.seats.items()
                    if seat.endpoint
                }
            self.toolkit = Toolkit(settings)
        self.gateway = Gateway()
        self.chats = Chats(settings, tokenizer)
        self.chat = self.recipe.chat = self.chats.main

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

        Failed episodes return too, with their `failure`. Branching by turn returns one episode, with `samples`
        candidates for each turn. Branches that are played out return as further episodes.
        """
        seating = self.settings.seating_in(match, seating or self.settings.seating(step))
        if self.settings.arena.branching == "turn":
            (play,) = self._new_plays(problem, 1, step, seating, training=True)
            return [await self._play_with_candidates(play, samples)]
        plays = self._new_plays(problem, samples, step, seating, training=True)
        episodes = await self._play(plays, match=match)
        while self.settings.plays_branches_out and (trunk := self._trunk(plays)):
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

    async def answer_as_role(
        self,
        request: Request,
        problem: Problem,
        seating: Mapping[str, str],
        conversations: Conversations,
        limits: Mapping[str, Any],
        listener: Listener | None = None,
    ) -> Turn:
        """Have one role answer a program's request, outside any episode. The problem only gives it a seed."""
        (play,) = self._new_plays(problem, 1, 0, seating, training=False)
        answering = play.answer_as_role(request, conversations, limits, listener)
        return await self._alone(answering, f"A request to the {request.role}")

    def with_workflow(self, workflow: Workflow, settings: Settings) -> "Arena":
        """On the same sampler and reward functions, and without the recipe's own grading and figures."""
        other = copy.copy(self)
        other.settings = settings
        other.workflow = workflow
        other.recipe = Recipe()
        return other

    async def close(self) -> None:
        if isinstance(self.workflow, Command):
            await self.workflow.close()
        await self.gateway.close()
        await self.toolkit.close()
        for other in (*self.endpoints.values(), *self.players.values()):
            if isinstance(other, ChatEndpoint):
                await other.close()

    def _new_plays(
        self, problem: Problem, samples: int, step: int, seating: Mapping[str, str], training: bool
    ) -> list[Play]:
        recipe_grade = self.recipe.grade if overrides(self.recipe, "grade") else None
        rules = Rules(
            settings=self.settings,
            workflow=self.workflow,
            grader=self.grader,
            recipe_grade=recipe_grade,
            grouping=self._grouping,
            game=self.game,
            gateway=self.gateway,
            is_replayable=self.is_replayable,
        )
        models = Models(self.sampler, self.chats, self.endpoints, self.toolkit, self.players, self.on_turn)
        return [Play(rules, models, problem, sample, step, seating, training) for sample in range(samples)]

    def _check_together(self) -> None:
        """Refuse a workflow, a credit rule and a recipe that do not go with each other, or with the other settings."""
        arena = self.settings.arena
        replayed_by = "arena.branching" if self.settings.plays_branches_out else self.crediting.replayed_by
        if arena.branching == "turn":
            self.crediting.check_for_candidates()
        if replayed_by and not self.is_replayable:
            raise not_replayable(replayed_by)
        if self.game:
            self._check_game()
        elif arena.league:
            raise ArenaError("arena.league needs a game: a workflow that is declared `-> Outcome`.")
        if arena.off_policy_steps and overrides(self.recipe, "batch") and not overrides(self.recipe, "waits_at"):
            raise ArenaError(
                "arena.off_policy_steps=1 chooses a step's problems before the previous update has finished. This "
                "recipe chooses its own problems, so it must say in `waits_at` which steps cannot be rolled out early."
            )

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
                await grade_own_turns(play, play.episode.turns)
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

    async def _play_with_candidates(self, play: Play, count: int) -> Episode:
        candidates = Candidates(play, self.crediting, count)

        async def roll_out() -> None:
            await play.start(pick=candidates.best)
            if play.episode.outcomes:
                self._check_game()
            candidates.add_to_episode()
            if play.is_complete:
                await self.recipe.measure(play)
                check_rewards([*play.episode.turns, *play.episode.candidates])

        try:
            with waiting(self.settings.arena.service_wait_minutes):
                await attempt(roll_out(), [play])
        finally:
            play.end()
        return play.episode

    async def _alone(self, work: Awaitable[T], name: str) -> T:
        """Await work that has no group to be left out of, so that its failure is raised."""
        with failing_as(name):
            return await limited(work, self.settings.arena.episode_timeout)


def _load_workflow(settings: Settings, recipe: Recipe) -> tuple[Workflow, bool]:
    """Return the workflow, and whether it may be replayed."""
    key = "arena.workflow"
    unset = ("path", "name", "command", "replayable")
    spec = {name: value for name, value in settings.arena.workflow.items() if value is not None or name not in unset}
    if "command" in spec:
        if spec.keys() & {"path", "name"}:
            raise ArenaError(f"{key} has both a command and a function. Set {key}.name and {key}.path to null.")
        if settings.arena.game:
            raise ArenaError(
                f"{key}.command prints an answer, and a game has payoffs. Use team.base_url in a function."
            )
        for name, role in settings.roles.items():
            refuse_own_prompting(name, role)
        command = parse(CommandSettings, spec, key)
        return Command(command), command.replayable
    is_replayable = parse(bool, spec.pop("replayable", True), f"{key}.replayable")
    named = load_async_function(spec, key)
    if not named and not overrides(recipe, "workflow") and len(settings.roles) > 1:
        raise ArenaError(
            f"With several roles, {key} must say which role generates when: give it a path and a name, or a command."
        )
    return named or recipe.workflow, is_replayable
