"""What roles are asked in one run of a workflow, and the record of their turns."""

import random
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Any

from verl_arena.errors import ArenaError, EpisodeError
from verl_arena.rollout.conversations import Conversations
from verl_arena.types.episode import Choice
from verl_arena.types.message import Message, read_message
from verl_arena.types.prefix import Prefix
from verl_arena.types.turn import Turn


@dataclass(frozen=True)
class Request:
    """A call of `say`, a program's request or a question to a judge: all that the generator needs to make a turn."""

    role: str
    occurrence: int
    messages: list[Message]
    """The prompt, or with `earlier`, the messages that it adds to the conversation."""
    quotes: tuple[str, ...] = ()
    """Text that may be cut if the prompt is too long, as may the text of the turns in `heard`."""
    finished: Prefix[Turn] = field(default_factory=Prefix)
    """The turns that had ended when the role was asked."""
    tools: tuple[Any, ...] = ()
    choices: tuple[str, ...] = ()
    """A judge's possible verdicts, which differ in their first tokens."""
    moves: tuple[str, ...] = ()
    """The legal actions. The answer is one of them, in full."""
    earlier: Turn | None = None
    """The turn whose conversation this one continues."""
    final: bool = False
    """The workflow will return this turn as its answer."""
    runs_tools: bool = True
    """With False, calls are handed back."""
    most_calls: int | None = None
    """How many calls may be handed back."""
    max_tokens: int | None = None
    """It can only shorten the role's own limit."""
    stop: tuple[str, ...] = ()
    """Stop strings beside the role's own."""
    digest: str = ""
    """For a program's request: the hash of its content."""
    repeat: int = 0
    """How often the program has asked the same before."""

    @property
    def key(self) -> str:
        """The turn's `key`."""
        return f"{self.digest}/{self.repeat}" if self.digest else ""

    @property
    def identity(self) -> tuple[str, str | int]:
        """The turn's `identity`."""
        return self.role, self.key or self.occurrence

    @property
    def heard(self) -> list[Turn]:
        """The turns that the role may have been shown, in the order in which they were asked for."""
        return self.finished.to_list()

    @property
    def conversation(self) -> list[Message]:
        """The whole prompt, with the role's earlier prompts and answers if it keeps a conversation."""
        if not self.earlier:
            return self.messages
        return [*self.earlier.messages, read_message(self.earlier.message), *self.messages]


Speak = Callable[[Request], Awaitable[Turn]]


class TooManyTurns(ArenaError):
    """The workflow has passed `arena.max_turns`."""


class IllegalMove(EpisodeError):
    """Raise `IllegalMove(turn)` in a game to end it with a forfeit by that turn's role.

    `arena.game.forfeit` sets the payoffs.
    """

    def __init__(self, turn: Turn) -> None:
        super().__init__(
            f"The {turn.role}'s answer {turn.text[:60]!r} is not a legal move. "
            "That would be a forfeit in a game, whose workflow is declared `-> Outcome`."
        )
        self.turn = turn


class MissedFormat(IllegalMove):
    """A program has crashed on an answer that lacks the format which it asked for. That is the policy's doing."""

    def __init__(self, turn: Turn) -> None:
        EpisodeError.__init__(
            self, f"The {turn.role}'s answer {turn.text[:60]!r} is not in the format that was asked for."
        )
        self.turn = turn


class Record:
    """The turns and the routing choices of a workflow so far."""

    def __init__(self, speak: Speak, max_turns: int, rng: random.Random | None, chance: random.Random) -> None:
        """`rng` draws the routing choices, which without it take the top score. `chance` becomes `team.rng`."""
        self.choices: list[Choice] = []
        self.rng = rng
        self.chance = chance
        self.conversations = Conversations()
        self.spoken = Counter[str]()
        """How often each role has been asked."""
        self._speak, self._max_turns = speak, max_turns
        self._asked: list[Turn | None] = []
        self._finished = Prefix[Turn]()

    @property
    def turns(self) -> list[Turn]:
        """The finished turns, in the order in which they were asked for."""
        return [turn for turn in self._asked if turn]

    def numbered(self, request: Request) -> Request:
        """Return the request as its role's next, with the turns that have finished by now.

        Call this before anything is awaited, so that roles asked together do not hear each other.
        """
        # Its memory is shared with that of earlier requests.
        self._finished = Prefix(self.turns, self._finished)
        self.spoken[request.role] += 1
        return replace(request, occurrence=self.spoken[request.role] - 1, finished=self._finished)

    async def hand_back(self, request: Request) -> Turn:
        """Ask for a turn whose calls the caller runs. Messages that hold an earlier such turn go on from its tokens."""
        earlier, added = self.conversations.find(request.role, request.tools, request.messages)
        turn = await self.ask(replace(request, messages=added, earlier=earlier))
        self.conversations.add(turn, request.tools, request.messages, request.stop)
        return turn

    async def ask(self, request: Request) -> Turn:
        index = len(self._asked)
        if index >= self._max_turns:
            raise TooManyTurns(f"The workflow asked for more than arena.max_turns={self._max_turns} turns.")
        self._asked.append(None)
        turn = self._asked[index] = await self._speak(request)
        if request.moves and turn.text not in request.moves:
            raise IllegalMove(turn)
        return turn
