"""A turn in which the role may call tools."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any

from verl_arena.rollout.toolbox import Toolbox, refusal
from verl_arena.samplers.replies import Reply
from verl_arena.settings.arena import RoleSettings
from verl_arena.text.chat import Chat
from verl_arena.toolkit.kit import Format
from verl_arena.toolkit.native import asked_with
from verl_arena.toolkit.tool import Asked
from verl_arena.types.sampling import Sampling
from verl_arena.types.turn import ToolCall, Turn

NO_CALLS_LEFT = "no calls are left, so give your answer"
_MOST_AT_ONCE = 16
"""Of a message's calls, unless more are left. A model that repeats one without end gets no answer to each."""
_CUT = " [...]"

Extend = Callable[[Sampling, int], Awaitable[list[int]]]
"""Samples on from the turn's ids, with a number to add to the turn's seed."""
Ask = Callable[[list[Any], Sampling, int], Awaitable[Reply]]


async def with_model(
    turn: Turn, form: Format, toolbox: Toolbox, chat: Chat, role: RoleSettings, sampling: Sampling, extend: Extend
) -> None:
    """The role's token limit holds for the whole turn, results included."""
    while True:
        may_call = len(turn.calls) <= role.max_calls
        stops = form.stops if may_call else ()
        rest = replace(sampling, max_tokens=sampling.max_tokens - len(turn.ids), stop=sampling.stop + stops)
        ids = await extend(rest, len(turn.calls))
        follows_result = bool(turn.calls) or turn.messages[-1]["role"] == "tool"
        turn.exchanges.append(form.decode(ids, follows_result))
        asked = await form.calls_in(ids, follows_result) if may_call and not turn.truncated else []
        asked = asked[: _most_answered(turn, role)]
        if not asked:
            break
        calls = await _make(asked, turn, toolbox, chat, role)
        results = form.continued(ids, asked, [call.result for call in calls])[len(ids) :]
        if len(turn.ids) + len(results) >= sampling.max_tokens:
            turn.truncated = True
            break
        turn.ids += results
        turn.mask += [0] * len(results)
        turn.logprobs += [0.0] * len(results)
    turn.text = form.text_of(turn)


async def with_endpoint(
    turn: Turn, toolbox: Toolbox, chat: Chat, role: RoleSettings, sampling: Sampling, ask: Ask
) -> None:
    """Through the API's own `tools`. The token limit is for each of its messages."""
    messages: list[Any] = list(turn.messages)
    while True:
        reply = await ask(messages, sampling, len(turn.calls))
        turn.exchanges.append(reply.text)
        turn.text, turn.truncated = reply.text, reply.truncated
        if not reply.calls or reply.truncated or len(turn.calls) > role.max_calls:
            return
        listed = reply.calls[: _most_answered(turn, role)]
        asked = [asked_with(own["function"]["name"], own["function"]["arguments"], own["id"]) for own in listed]
        calls = await _make(asked, turn, toolbox, chat, role)
        results = [
            {"role": "tool", "tool_call_id": own.id, "content": call.result}
            for own, call in zip(asked, calls, strict=True)
        ]
        messages = [*messages, {**reply.message, "tool_calls": listed}, *results]


async def _make(asked: Sequence[Asked], turn: Turn, toolbox: Toolbox, chat: Chat, role: RoleSettings) -> list[ToolCall]:
    """In their order, since one may depend on another's effect."""
    for own in asked:
        call = await toolbox.call(own) if len(turn.calls) < role.max_calls else refusal(own, NO_CALLS_LEFT)
        turn.calls.append(replace(call, result=_shortened(call.result, chat, role.max_result_tokens)))
    # Each call has an exchange before it.
    turn.exchanges += [""] * (len(asked) - 1)
    return turn.calls[-len(asked) :]


def _most_answered(turn: Turn, role: RoleSettings) -> int:
    """Return how many calls of a message get a result. Any others follow one that was told that no calls are left."""
    return max(_MOST_AT_ONCE, role.max_calls - len(turn.calls) + 1)


def _shortened(result: str, chat: Chat, limit: int) -> str:
    """Cut a result to the limit, and mark the cut, or the model would take `123` for all of `12345`."""
    if chat.cut(result, limit) == result:
        return result
    return chat.cut(result, max(1, limit - len(chat.encode_text(_CUT)))) + _CUT
