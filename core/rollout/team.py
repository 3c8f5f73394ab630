"""What a workflow holds: a team of roles that it can ask to speak."""

import random
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from verl_arena.errors import ArenaError, EpisodeError
from verl_arena.rollout.conversations import Conversations
from verl_arena.rollout.moves import checked_moves
from verl_arena.rollout.routing import routing_probabilities
from verl_arena.settings.arena import RoleSettings
from verl_arena.text.prompts import messages_for, template_fields
from verl_arena.toolkit.tool import described
from verl_arena.types.episode import Choice
from verl_arena.types.message import Message, read_message
from verl_arena.types.prefix import Prefix
from verl_arena.types.problem import Problem
from verl_arena.types.turn import Turn
from verl_arena.utils.validation import suggest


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
    """Raised with a turn, it ends a game, and that turn's role forfeits. See `arena.game.forfeit`."""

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


class Address(NamedTuple):
    """Where an episode's gateway is."""

    base_url: str
    api_key: str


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


def refuse_own_prompting(role: str, settings: RoleSettings) -> None:
    """Refuse the settings that would have no effect on a role which a program asks."""
    for key in ("tools", "examples", "conversation"):
        if getattr(settings, key):
            raise ArenaError(
                f"arena.roles.{role}.{key} cannot apply to a program's requests, which bring their own messages "
                "and tools. Remove it."
            )


class Role:
    """A seat in a workflow."""

    name: str
    """Its key in `arena.roles`."""

    def __init__(self, name: str, settings: RoleSettings, problem: Problem, record: Record) -> None:
        self.name = name
        self._settings, self._problem, self._record = settings, problem, record

    def say(
        self,
        prompt: str | Sequence[Message] | None = None,
        /,
        *,
        tools: Sequence[Any] = (),
        choices: Sequence[str] | None = None,
        final: bool = False,
        run_tools: bool = True,
        **fields: str,
    ) -> Coroutine[Any, Any, Turn]:
        """Have this role answer, with `tools`: functions, `Tool`s, verl's `BaseTool`s, or names from `arena.tools`.

        Text goes into the role's template as `{input}`, beside `{problem}` and the keyword fields. With no text, the
        input is the problem. Messages in OpenAI's shape are sent as they are, under the role's system prompt.

        With `run_tools=False` the turn ends at its calls, and has them in `tool_calls`. `tools` may then be schemas.

        With a list of `choices`, the answer is one of them. A template may show them as `{choices}`.

        `final` promises that the workflow returns this turn, so that `verl-arena serve` can stream it.
        """
        if any(isinstance(value, str) for value in (final, run_tools, choices)):
            raise ArenaError(
                "say() takes True or False for final and run_tools, and a list of texts for choices. "
                f"To fill arena.roles.{self.name}.prompt with text, give its field another name."
            )
        moves = () if choices is None else checked_moves(choices)
        if moves and tools:
            raise ArenaError(f"The {self.name} is given both tools and choices. Ask it twice instead.")
        is_text = prompt is None or isinstance(prompt, str)
        shows_moves = moves and is_text and "choices" in template_fields(self._settings.prompt)
        listed = {"choices": ", ".join(moves)} if shows_moves else {}
        messages = messages_for(self.name, self._settings, self._problem, prompt, fields | listed)
        if earlier := self._earlier_turn():
            # The system prompt and the examples are in the conversation already.
            messages = messages[-1:] if is_text else messages[-len(prompt or ()) :]
        configured = () if moves else self._settings.tools
        added = [tool for tool in tools if not (isinstance(tool, str) and tool in configured)]
        hands_back = not (run_tools or moves)
        if hands_back:
            added = [described(tool) if isinstance(tool, Mapping) else tool for tool in added]
        request = Request(
            role=self.name,
            occurrence=0,
            messages=messages,
            quotes=tuple(fields.values()),
            tools=(*configured, *added),
            moves=moves,
            earlier=earlier,
            final=final,
            runs_tools=not hands_back,
        )
        ask = self._record.hand_back if hands_back and not earlier else self._record.ask
        return ask(self._record.numbered(request))

    def _earlier_turn(self) -> Turn | None:
        """Return the turn that the next one continues, if the role keeps a conversation."""
        spoken = self._record.spoken[self.name]
        if not (self._settings.conversation and spoken):
            return None
        turns = [turn for turn in self._record.turns if turn.role == self.name]
        if len(turns) < spoken:
            raise ArenaError(f"The {self.name} keeps a conversation, so await its answer before asking it again.")
        return turns[-1]


class Team:
    """The roles of one episode: `team.writer`, `team["writer"]`, or all of them by iterating.

    A role that has the name of one of the team's own members, such as `rng`, is reached only with brackets.
    """

    def __init__(
        self, roles: Mapping[str, RoleSettings], problem: Problem, record: Record, address: Callable[[], Address]
    ) -> None:
        self._record = record
        self._address = address
        self._roles = {name: Role(name, role, problem, record) for name, role in roles.items()}

    @property
    def rng(self) -> random.Random:
        """The episode's source of chance, as for cards and dice. A replay gets the same draws."""
        return self._record.chance

    @property
    def base_url(self) -> str:
        """The URL of this episode's gateway, for any OpenAI client. A request's `model` names a role."""
        return self._address().base_url

    @property
    def api_key(self) -> str:
        """The key for `base_url`. It opens only this episode, and only until the workflow returns."""
        return self._address().api_key

    def choose(
        self, candidates: Sequence[Turn], scores: Sequence[float], temperature: float = 1.0, epsilon: float = 0.05
    ) -> Turn:
        """Route: in training draw a candidate from `(1 - epsilon) softmax(scores / temperature) + epsilon / K`.

        Outside training, take the top score. The pick is recorded for the `doubly_robust` credit rule.
        """
        if len(candidates) != len(scores) or not candidates:
            raise ValueError(f"choose() needs one score for each candidate, not {len(scores)} for {len(candidates)}")
        probabilities = routing_probabilities(scores, temperature, epsilon)
        indices = range(len(scores))
        if self._record.rng:
            (chosen,) = self._record.rng.choices(indices, probabilities)
        else:
            chosen = max(indices, key=lambda index: scores[index])
        self._record.choices.append(Choice(tuple(candidates), tuple(map(float, scores)), chosen, temperature, epsilon))
        for turn, score, probability in zip(candidates, scores, probabilities, strict=True):
            turn.notes |= {"router_score": float(score), "chance": probability, "chosen": turn is candidates[chosen]}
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
