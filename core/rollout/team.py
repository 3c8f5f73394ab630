"""What a workflow holds: a team of roles that it can ask to speak."""

import random
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from verl_arena.errors import ArenaError
from verl_arena.rollout.moves import checked_moves
from verl_arena.rollout.record import Record, Request
from verl_arena.rollout.routing import routing_probabilities
from verl_arena.settings.arena import RoleSettings
from verl_arena.text.prompts import messages_for, template_fields
from verl_arena.toolkit.tool import described
from verl_arena.types.episode import Choice
from verl_arena.types.message import Message
from verl_arena.types.problem import Problem
from verl_arena.types.turn import Turn
from verl_arena.utils.validation import suggest


class Address(NamedTuple):
    """Where an episode's gateway is."""

    base_url: str
    api_key: str


def refuse_own_prompting(role: str, settings: RoleSettings) -> None:
    """Refuse the settings that would have no effect on a role which a program asks."""
    for key in ("tools", "examples", "conversation"):
        if getattr(settings, key):
            raise ArenaError(
                f"arena.roles.{role}.{key} cannot apply to a program's requests, which bring their own messages "
                "and tools. Remove it."
            )


class Role:
    """One participant in a workflow, such as `team.writer`. Call `say` to generate a turn."""

    name: str
    """The role's key in `arena.roles`."""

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
        """Generate one turn from this role. Await the result to get the `Turn`.

        If `prompt` is text, it fills `{input}` in the role's template, and the keyword `fields` fill the placeholders
        of the same names. `{problem}` is always available. Without `prompt`, `{input}` is the problem. If `prompt` is a
        list of messages in OpenAI's format, they are sent unchanged after the role's system prompt.

        `tools` lists what the model may call: functions, `Tool`s, verl's `BaseTool`s, or names from `arena.tools`. With
        `run_tools=False`, the turn ends when the model calls a tool, and the calls are returned unexecuted in
        `turn.tool_calls`. `tools` may then also contain plain schemas.

        `choices` constrains the answer to one of the listed texts. The template can show them as `{choices}`.

        `final=True` promises that the workflow will return this turn, so that `verl-arena serve` can stream it.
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
    """The roles that a workflow can call. Get one as `team.writer` or `team["writer"]`, or iterate over all.

    Use brackets for a role whose name is also an attribute of `Team`, such as `rng`.
    """

    def __init__(
        self, roles: Mapping[str, RoleSettings], problem: Problem, record: Record, address: Callable[[], Address]
    ) -> None:
        self._record = record
        self._address = address
        self._roles = {name: Role(name, role, problem, record) for name, role in roles.items()}

    @property
    def rng(self) -> random.Random:
        """The episode's random number generator, for example for cards and dice. A replay gets the same numbers."""
        return self._record.chance

    @property
    def base_url(self) -> str:
        """The URL of this episode's OpenAI-compatible server, the gateway. A request's `model` names a role."""
        return self._address().base_url

    @property
    def api_key(self) -> str:
        """The API key for `base_url`. It is valid only for this episode, and only until the workflow returns."""
        return self._address().api_key

    def choose(
        self, candidates: Sequence[Turn], scores: Sequence[float], temperature: float = 1.0, epsilon: float = 0.05
    ) -> Turn:
        """Pick one of the candidate turns by a router's `scores`, and return it.

        In training, the pick is sampled from `(1 - epsilon) softmax(scores / temperature) + epsilon / K` for K
        candidates. Otherwise, the highest score wins. The pick is recorded for the `doubly_robust` credit rule.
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
