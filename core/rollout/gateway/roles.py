"""From a program's request to a role's turn, and from that turn to the program's answer."""

import asyncio
import functools
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from verl_arena.rollout.conversations import digest_of, shown_text
from verl_arena.rollout.gateway.protocol import Answer, ModelRequest, Refusal, invalid
from verl_arena.rollout.record import Request
from verl_arena.settings.arena import RoleSettings
from verl_arena.text.chat import Chat
from verl_arena.text.prompts import INSTRUCTION, PromptTooLong, messages_for
from verl_arena.toolkit.arguments import validator_of
from verl_arena.types.message import Message, spelled_out
from verl_arena.types.problem import Problem
from verl_arena.types.turn import Turn
from verl_arena.utils.seeds import derive_seed

SCHEMA_PROMPT = "Give your final answer as JSON that follows this schema, with no other text:\n{schema}"
CALL_PROMPT = "Answer with a call of {names}."
MISSED_FORMAT = "missed_format"
"""The note on a turn that does not follow the request's schema, or lacks the call that it required."""
_SYSTEM = ("system", INSTRUCTION)
_PIECE = 4096
"""Characters that are counted between two turns of the event loop."""
_CHARACTERS_A_TOKEN = 8
"""A prompt that might fit at this rate is tokenised without being counted first."""


def role_for(request: ModelRequest, roles: Mapping[str, RoleSettings]) -> str:
    """Return the role that `model` names, or else the one whose `match` is in the system prompt."""
    if request.model in roles:
        return request.model
    system = "\n\n".join(message["content"] for message in request.messages if message["role"] in _SYSTEM)
    matching = [name for name, role in roles.items() if role.match is not None and re.search(role.match, system)]
    if len(matching) == 1:
        return matching[0]
    listed = [name if role.match is None else f"{name} (match: {role.match!r})" for name, role in roles.items()]
    fits = f"fits several roles, {' and '.join(matching)}" if matching else "fits no role"
    message = (
        f"The request for the model {request.model!r:.60}, with the system prompt {system[:60]!r}, {fits}. "
        f"The roles are: {', '.join(listed)}. Ask for one as the model, or set arena.roles.NAME.match."
    )
    raise Refusal(404, message, "model_not_found", "model")


def request_for(asked: ModelRequest, role: str, settings: RoleSettings, problem: Problem) -> Request:
    """Return what the role is asked, with no occurrence yet."""
    # Sampling is not constrained, since the loss would not know of it. So the prompt asks for the format.
    demands = []
    if asked.schema is not None:
        _validator(json.dumps(asked.schema))
        demands.append(SCHEMA_PROMPT.format(schema=json.dumps(asked.schema, ensure_ascii=False)))
    if asked.required_tools:
        demands.append(CALL_PROMPT.format(names=" or ".join(asked.required_tools)))
    as_system = [message | {"role": "system"} if message["role"] in _SYSTEM else message for message in asked.messages]
    messages = _with_one_system_prompt(messages_for(role, settings, problem, as_system, {}), demands)
    limits = repr((asked.max_tokens, asked.stop, asked.most_calls, asked.seed))
    return Request(
        role=role,
        occurrence=0,
        messages=messages,
        tools=asked.tools,
        runs_tools=False,
        most_calls=asked.most_calls,
        max_tokens=asked.max_tokens,
        stop=asked.stop,
        digest=f"{derive_seed(digest_of(role, asked.tools, messages), limits):016x}",
    )


def answer_of(turn: Turn, asked: ModelRequest) -> Answer:
    """Return the turn as the program gets it, and note on it if it misses the format that was asked for."""
    text = shown_text(turn, asked.stop)
    if _misses_format(text, turn, asked):
        turn.notes[MISSED_FORMAT] = True
    truncated = turn.truncated and text == shown_text(turn)
    return Answer(turn.role, text, turn.tool_calls, truncated, len(turn.prompt_ids), len(turn.ids))


async def refuse_if_far_too_long(asked: ModelRequest, chat: Chat, limit: int) -> None:
    """Tokenising a huge prompt in one piece would hold up every other client. Another role's model may need fewer."""
    schemas = [asked.schema, *(tool.schema for tool in asked.tools)]
    texts = [json.dumps(schemas, ensure_ascii=False), *map(spelled_out, asked.messages)]
    tokens = len(asked.messages)
    if sum(map(len, texts)) > _CHARACTERS_A_TOKEN * limit:
        for piece in (text[start : start + _PIECE] for text in texts for start in range(0, len(text), _PIECE)):
            if tokens > 2 * limit:
                break
            tokens += len(chat.encode_text(piece))
            await asyncio.sleep(0)
    if tokens > 2 * limit:
        raise PromptTooLong(f"A program's prompt is far over data.max_prompt_length={limit}.")


def _with_one_system_prompt(messages: Sequence[Message], demands: Sequence[str]) -> list[Message]:
    """Join the system messages that open a conversation, since many templates take only one, and add the demands."""
    count = next((place for place, message in enumerate(messages) if message["role"] != "system"), len(messages))
    texts = [*(message["content"] for message in messages[:count]), *demands]
    system = [{"role": "system", "content": "\n\n".join(texts)}] if texts else []
    return [*system, *messages[count:]]


def _misses_format(text: str, turn: Turn, asked: ModelRequest) -> bool:
    called = {call["function"]["name"] for call in turn.tool_calls}
    if asked.required_tools:
        return called.isdisjoint(asked.required_tools)
    if asked.schema is None or called:
        return False
    from referencing.exceptions import Unresolvable

    try:
        return not _validator(json.dumps(asked.schema)).is_valid(json.loads(text))
    except (ValueError, RecursionError):
        return True
    except (Unresolvable, re.error):
        # A reference to another file, or a pattern in JavaScript's dialect, is not the policy's fault.
        return False


@functools.lru_cache(maxsize=256)
def _validator(schema: str) -> Any:
    try:
        return validator_of(json.loads(schema))
    except ValueError as error:
        raise invalid("response_format", f"it is not a valid JSON Schema: {error!s:.200}") from None
