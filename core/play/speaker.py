"""From a request to a turn. Equal generations, tool calls and gradings are made once."""

import asyncio
import functools
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from verl_arena.episode import BASE, ToolCall, Turn
from verl_arena.errors import ArenaError
from verl_arena.play.team import Request
from verl_arena.play.toolbox import Toolbox
from verl_arena.problem import Message, Problem
from verl_arena.samplers.endpoint import ChatEndpoint
from verl_arena.sampling import Completion, Sampler, Sampling
from verl_arena.settings import RoleSettings
from verl_arena.text.chat import Chat
from verl_arena.text.prompts import fill, fit

T = TypeVar("T")
RESULT = "\n<result>\n{text}\n</result>\n"
NO_CALLS_LEFT = "error: no calls are left, so give your answer"


@dataclass(frozen=True)
class Models:
    """Whoever can answer."""

    sampler: Sampler
    """Holds the policies and the base."""
    chat: Chat
    endpoints: Mapping[str, ChatEndpoint]
    """By role."""


class Speaker:
    """One for an episode and everything that is replayed or judged for it."""

    def __init__(self, models: Models, seats: Mapping[str, RoleSettings], max_prompt_tokens: int) -> None:
        self.cost: Counter[str] = Counter(generations=0, tokens=0, gradings=0)
        self._models = models
        self._seats = seats
        self._max_prompt_tokens = max_prompt_tokens
        self._made: dict[Hashable, asyncio.Future[Any]] = {}

    def fork(self) -> "Speaker":
        """One that knows all that this one has made, and has cost nothing yet."""
        other = Speaker(self._models, self._seats, self._max_prompt_tokens)
        other._made = dict(self._made)
        return other

    async def once(self, key: Hashable, make: Callable[[], Awaitable[T]]) -> T:
        if key not in self._made:
            self._made[key] = asyncio.ensure_future(make())
        # Shielded: one caller giving up must not cancel the result for the others.
        return await asyncio.shield(self._made[key])

    async def speak(
        self, request: Request, problem: Problem, policy: str | None, sampling: Sampling, seed: int
    ) -> Turn:
        """With None for the policy, the role's endpoint answers."""
        turn = Turn(request.role, "", policy or BASE, request.occurrence, temperature=sampling.temperature)
        if policy is None:
            await self._from_endpoint(turn, request, sampling, seed)
            return turn
        chat = self._models.chat
        toolbox = Toolbox(request.tools, self.once) if request.tools else None
        messages = _with_tools(request.messages, self._seats[request.role].tool_prompt, toolbox)
        encode = functools.partial(chat.encode, think=not request.choices)
        quotes = [*request.quotes, *(heard.text for heard in request.heard)]
        prompt = fit(messages, encode, self._max_prompt_tokens, problem, quotes)
        turn.messages, turn.prompt_ids, turn.cut_tokens = prompt.messages, prompt.ids, prompt.cut_tokens
        if request.choices:
            await self._pick(turn, request.choices, sampling, seed)
        elif toolbox:
            try:
                await self._use_tools(turn, toolbox, sampling, seed)
            finally:
                await toolbox.close()
        else:
            turn.text = chat.decode(await self._extend(turn, sampling, seed))
        return turn

    async def _extend(self, turn: Turn, sampling: Sampling, seed: int) -> list[int]:
        """Sample on from the turn's ids as they are. Text is never tokenised again."""
        prompt = turn.prompt_ids + turn.ids

        async def generate() -> Completion:
            completion = await self._models.sampler.generate(turn.policy, prompt, sampling, seed)
            self.cost.update(generations=1, tokens=len(completion.ids))
            return completion

        completion = await self.once((turn.policy, tuple(prompt), sampling, seed), generate)
        turn.ids += completion.ids
        turn.mask += [1] * len(completion.ids)
        turn.logprobs += completion.logprobs
        turn.truncated = completion.truncated
        return completion.ids

    async def _pick(self, turn: Turn, choices: tuple[str, ...], sampling: Sampling, seed: int) -> None:
        """One token, from among the first tokens of the choices."""
        firsts = {self._models.chat.encode_text(choice)[0]: choice for choice in choices}
        if len(firsts) < len(choices):
            raise ArenaError(f"The {turn.role}'s choices {list(choices)} must start with different tokens.")
        one_token = replace(sampling, max_tokens=1, allowed=tuple(firsts), stop=())
        ids = await self._extend(turn, one_token, seed)
        turn.text = firsts.get(ids[0], "") if ids else ""
        turn.truncated = False

    async def _use_tools(self, turn: Turn, toolbox: Toolbox, sampling: Sampling, seed: int) -> None:
        """The role's token limit holds for the whole turn, results included."""
        chat = self._models.chat
        role = self._seats[turn.role]
        while True:
            stops = toolbox.stops if len(turn.calls) <= role.max_calls else ()
            rest = replace(sampling, max_tokens=sampling.max_tokens - len(turn.ids), stop=sampling.stop + stops)
            ids = await self._extend(turn, rest, seed + len(turn.calls))
            turn.exchanges.append(chat.decode(ids, continued=bool(turn.calls)))
            if not stops or not (found := toolbox.find(turn.exchanges[-1])):
                break
            name, argument = found
            if len(turn.calls) < role.max_calls:
                call = await toolbox.call(name, argument)
            else:
                call = ToolCall(name, argument or "", NO_CALLS_LEFT, valid=False)
            turn.calls.append(replace(call, result=chat.cut(call.result, role.max_result_tokens)))
            result = chat.encode_text(fill(RESULT, {"text": turn.calls[-1].result}))
            if len(turn.ids) + len(result) >= sampling.max_tokens:
                turn.truncated = True
                break
            turn.ids += result
            turn.mask += [0] * len(result)
            turn.logprobs += [0.0] * len(result)
        turn.text = chat.decode([index for index, own in zip(turn.ids, turn.mask, strict=True) if own])

    async def _from_endpoint(self, turn: Turn, request: Request, sampling: Sampling, seed: int) -> None:
        if request.tools:
            raise ArenaError(f"arena.roles.{request.role}.endpoint: a role on an endpoint cannot use tools.")

        async def generate() -> tuple[str, bool, list[int]]:
            text, truncated = await self._models.endpoints[request.role].answer(request.messages, sampling, seed)
            ids = self._models.chat.encode_text(text)
            self.cost.update(generations=1, tokens=len(ids))
            return text, truncated, ids

        key = (request.role, str(request.messages), sampling, seed)
        turn.text, turn.truncated, turn.ids = await self.once(key, generate)
        turn.messages, turn.mask = request.messages, [1] * len(turn.ids)


def _with_tools(messages: list[Message], template: str, toolbox: Toolbox | None) -> list[Message]:
    if not toolbox or not template:
        return messages
    text = fill(template, {"tools": toolbox.description()})
    first, *rest = messages
    if first["role"] == "system":
        return [{**first, "content": f"{first['content']}\n\n{text}"}, *rest]
    return [{"role": "system", "content": text}, *messages]
