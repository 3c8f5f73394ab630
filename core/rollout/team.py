"""What a workflow holds: a team of roles that it can ask to speak."""

import random
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

from verl_arena.errors import ArenaError
from verl_arena.rollout.moves import checked_moves
from verl_arena.rollout.routing import routing_probabilities
from verl_arena.settings.arena import RoleSettings
from verl_arena.text.prompts import messages_for, template_fields
from verl_arena.types.episode import Choice
from verl_arena.types.problem import Message, Problem
from verl_arena.types.turn import Turn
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
    """A judge's. They differ in their first tokens."""
    moves: tuple[str, ...] = ()
    """The answer is one of these, whole."""
    earlier: Turn | None = None
    """The turn whose conversation `messages` go on with."""
    final: bool = False
    """The workflow will return this turn as its answer."""


Speak = Callable[[Request], Awaitable[Turn]]


class TooManyTurns(ArenaError):
    pass


class IllegalMove(ArenaError):
    """Raised with a turn, it ends a game, and that turn's role forfeits. See `arena.game.forfeit`."""

    def __init__(self, turn: Turn) -> None:
        super().__init__(
            f"The {turn.role}'s answer {turn.text[:60]!r} is not a legal move. "
            "That would be a forfeit in a game, whose workflow is declared `-> Outcome`."
        )
        self.turn = turn


class Record:
    """What a workflow has done so far."""

    def __init__(self, speak: Speak, max_turns: int, rng: random.Random | None, chance: random.Random) -> None:
        """Without `rng`, a choice takes the top score. `chance` is the workflow's own."""
        self.choices: list[Choice] = []
        self.rng = rng
        self.chance = chance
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
        if request.moves and turn.text not in request.moves:
            raise IllegalMove(turn)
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
        self,
        prompt: str | Sequence[Message] | None = None,
        /,
        *,
        tools: Sequence[Any] = (),
        choices: Sequence[str] | None = None,
        final: bool | str = False,
        **fields: str,
    ) -> Coroutine[Any, Any, Turn]:
        """Have this role answer, with `tools`: functions, `Tool`s, verl's `BaseTool`s, or names from `arena.tools`.

        Text goes into the role's template as `{input}`, beside `{problem}` and the keyword fields. With no text, the
        input is the problem. Chat messages are sent as they are, under the role's system prompt.

        With a list of `choices`, the answer is one of them. A template may show them as `{choices}`.

        `final` promises that the workflow returns this turn, so that `verl-arena serve` can stream it.
        """
        if isinstance(final, str):
            fields["final"], final = final, False
        moves: tuple[str, ...] = ()
        if isinstance(choices, str):
            fields["choices"] = choices
        elif choices is not None:
            moves = checked_moves(choices)
        if moves and tools:
            raise ArenaError(f"The {self.name} is given both tools and choices. Ask it twice instead.")
        is_text = prompt is None or isinstance(prompt, str)
        shows_moves = moves and is_text and "choices" in template_fields(self._settings.prompt)
        listed = {"choices": ", ".join(moves)} if shows_moves else {}
        messages = messages_for(self.name, self._settings, self._problem, prompt, fields | listed)
        if earlier := self._last_exchange():
            # The system prompt and the examples are in the conversation already.
            news = messages[-1:] if is_text else messages[-len(prompt or ()) :]
            messages = [*earlier.messages, {"role": "assistant", "content": earlier.text}, *news]
        occurrence = self._spoken
        self._spoken += 1
        # Taken before anything is awaited, so that roles asked together do not hear each other.
        heard = tuple(self._record.turns)
        quotes = tuple(fields.values())
        own = () if moves else self._settings.tools
        tools = (*own, *(tool for tool in tools if not (isinstance(tool, str) and tool in own)))
        return self._record.ask(
            Request(self.name, occurrence, messages, quotes, heard, tools, moves=moves, earlier=earlier, final=final)
        )

    def _last_exchange(self) -> Turn | None:
        if not (self._settings.conversation and self._spoken):
            return None
        own = [turn for turn in self._record.turns if turn.role == self.name]
        if len(own) < self._spoken:
            raise ArenaError(f"The {self.name} keeps a conversation, so await its answer before asking it again.")
        return own[-1]


class Team:
    """The roles of one episode: `team.writer`, `team["writer"]`, or all of them by iterating."""

    def __init__(self, roles: Mapping[str, RoleSettings], problem: Problem, record: Record) -> None:
        self._record = record
        self._roles = {name: Role(name, role, problem, record) for name, role in roles.items()}

    @property
    def rng(self) -> random.Random:
        """The episode's own, for deals and dice. A replay gets the same draws."""
        # A role of this name keeps it.
        return cast(random.Random, self._roles.get("rng", self._record.chance))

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
