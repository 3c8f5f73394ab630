"""What a workflow holds: a team of roles that it can ask to speak."""

import random
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from verl_arena.episode import Choice, Turn
from verl_arena.errors import ArenaError
from verl_arena.play.routing import routing_probabilities
from verl_arena.problem import Message, Problem
from verl_arena.settings import RoleSettings
from verl_arena.text.prompts import messages_for
from verl_arena.utils.validation import suggest


@dataclass(frozen=True)
class Request:
    """A role being asked to speak."""

    role: str
    occurrence: int
    messages: list[Message]
    quotes: tuple[str, ...] = ()
    """Text that may be cut if the prompt is too long, as may what was heard."""
    heard: tuple[Turn, ...] = ()
    """The turns that had ended when the role was asked."""
    tools: tuple[Any, ...] = ()
    choices: tuple[str, ...] = ()


Speak = Callable[[Request], Awaitable[Turn]]


class TooManyTurns(ArenaError):
    pass


class Record:
    """What a workflow has done so far."""

    def __init__(self, speak: Speak, max_turns: int, rng: random.Random | None) -> None:
        """Without `rng`, a choice takes the top score."""
        self.choices: list[Choice] = []
        self.rng = rng
        self._speak, self._max_turns = speak, max_turns
        self._asked: list[Turn | None] = []

    @property
    def turns(self) -> list[Turn]:
        return [turn for turn in self._asked if turn]

    async def ask(self, request: Request) -> Turn:
        place = len(self._asked)
        if place >= self._max_turns:
            raise TooManyTurns(f"The workflow asked for more than arena.max_turns={self._max_turns} turns.")
        self._asked.append(None)
        turn = self._asked[place] = await self._speak(request)
        return turn


class Role:
    """A seat in a workflow."""

    name: str
    """Its key in `arena.roles`."""

    def __init__(self, name: str, settings: RoleSettings, problem: Problem, record: Record) -> None:
        self.name = name
        self._settings, self._problem, self._record = settings, problem, record
        self._spoken = 0

    def say(
        self, prompt: str | Sequence[Message] | None = None, /, *, tools: Sequence[Any] = (), **fields: str
    ) -> Coroutine[Any, Any, Turn]:
        """Have this role answer, with the help of `tools`: plain functions, or instances of verl's `BaseTool`.

        Text goes into the role's template as `{input}`, beside `{problem}` and the keyword fields. With no text, the
        input is the problem. Chat messages are sent as they are, under the role's system prompt.
        """
        messages = messages_for(self.name, self._settings, self._problem, prompt, fields)
        occurrence = self._spoken
        self._spoken += 1
        # Taken before anything is awaited, so that roles asked together do not hear each other.
        heard = tuple(self._record.turns)
        return self._record.ask(Request(self.name, occurrence, messages, tuple(fields.values()), heard, tuple(tools)))


class Team:
    """The roles of one episode: `team.writer`, `team["writer"]`, or all of them by iterating."""

    def __init__(self, roles: Mapping[str, RoleSettings], problem: Problem, record: Record) -> None:
        self._record = record
        self._roles = {name: Role(name, role, problem, record) for name, role in roles.items()}

    def choose(
        self, candidates: Sequence[Turn], scores: Sequence[float], temperature: float = 1.0, epsilon: float = 0.05
    ) -> Turn:
        """Route: in training draw a candidate from `(1 - epsilon) softmax(scores / temperature) + epsilon / K`.

        Outside training, take the top score. The pick is recorded for the `doubly_robust` credit rule.
        """
        if len(candidates) != len(scores) or not candidates:
            raise ValueError(f"choose() needs one score for each candidate, not {len(scores)} for {len(candidates)}")
        chances = routing_probabilities(scores, temperature, epsilon)
        places = range(len(scores))
        if self._record.rng:
            (chosen,) = self._record.rng.choices(places, chances)
        else:
            chosen = max(places, key=lambda place: scores[place])
        self._record.choices.append(Choice(tuple(candidates), tuple(map(float, scores)), chosen, temperature, epsilon))
        for turn, score, chance in zip(candidates, scores, chances, strict=True):
            turn.notes |= {"router_score": float(score), "chance": chance, "chosen": turn is candidates[chosen]}
        return candidates[chosen]

    def __getitem__(self, name: str) -> Role:
        if name not in self._roles:
            raise ArenaError(
                f"The workflow asks for the role {name!r}, but the team in arena.roles is: {', '.join(self._roles)}."
                + suggest(name, self._roles)
            )
        return self._roles[name]

    def __getattr__(self, name: str) -> Role:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def __iter__(self) -> Iterator[Role]:
        return iter(self._roles.values())
