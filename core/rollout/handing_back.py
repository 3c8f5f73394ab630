"""A turn whose tool calls the caller runs: reading its calls, and going on from its tokens with their results."""

import contextlib
import json
from collections.abc import Sequence

from jinja2 import TemplateError

from verl_arena.rollout.conversations import results_first
from verl_arena.rollout.record import Request
from verl_arena.text.chat import Chat
from verl_arena.toolkit.kit import Format
from verl_arena.toolkit.tool import Asked
from verl_arena.types.message import call_of
from verl_arena.types.turn import Turn
from verl_arena.utils.outside import encodable
from verl_arena.utils.seeds import derive_seed

MOST_CALLS = 128
"""In one message. A model that repeats a call without end does not have the program make each."""


async def read_calls(turn: Turn, request: Request, form: Format, seed: int) -> None:
    """Set the text and the `tool_calls` of a turn that has been sampled.

    A call that is malformed or names no tool is not handed back, since a program counts on OpenAI never sending one.
    If no call is left, the whole message is text.
    """
    follows_result = request.messages[-1]["role"] == "tool"
    may_call = turn.tools and request.most_calls != 0 and not turn.truncated
    asked = await form.calls_in(turn.ids, follows_result) if may_call else []
    names = {schema["function"]["name"] for schema in turn.tools}
    valid = [(call, arguments) for call in asked if call.name in names and (arguments := _arguments_of(call))]
    if len(valid) < len(asked):
        turn.notes["invalid_calls"] = len(asked) - len(valid)
    for place, (call, arguments) in enumerate(valid[: request.most_calls or MOST_CALLS]):
        # A model that writes its own id expects to see that again.
        call_id = call.id or f"call_{derive_seed(seed, request.key, place):016x}"
        turn.tool_calls.append(call_of(call_id, call.name, arguments))
    if valid:
        turn.text = form.before_calls(turn.ids, valid[0][0], follows_result).rstrip()
    else:
        turn.text = form.decode(turn.ids, follows_result)


def continued_ids(chat: Chat, earlier: Turn, request: Request, form: Format | None, think: bool) -> list[int] | None:
    """Return the earlier turn's ids as they are, and then the request's messages. None if those do not fit onto it."""
    ids = earlier.prompt_ids + earlier.ids
    calls = earlier.tool_calls
    if not calls:
        return chat.continued(ids, request.messages, think, tags=bool(form and form.is_tags))
    added = results_first(calls, request.messages)
    if added is None or not (form and request.tools):
        return None
    asked = [Asked(call["function"]["name"], "", {}, id=call["id"]) for call in calls]
    results: Sequence[str] = [message["content"] for message in added[: len(calls)]]
    with contextlib.suppress(TemplateError):
        return form.continued(ids, asked, results, added[len(calls) :])
    return None


def _arguments_of(call: Asked) -> str | None:
    """Return a call's arguments as a JSON object, in the model's own spelling if it wrote one. None if it has none."""
    if call.fault or not isinstance(call.arguments, dict):
        return None
    try:
        standard = json.dumps(call.arguments, ensure_ascii=False, allow_nan=False)
    except (ValueError, RecursionError):
        return None
    with contextlib.suppress(ValueError):
        if json.loads(call.written) == call.arguments:
            return call.written
    return encodable(standard)
