"""An example as token ids, in the form in which the role is sampled."""

import os
import re
from collections.abc import Sequence
from typing import Any

from verl_arena.arena import Arena
from verl_arena.text import reasoning
from verl_arena.text.calls import in_tags
from verl_arena.text.chat import Chat
from verl_arena.toolkit.tool import described
from verl_arena.tools.warm_start.examples import Example

IGNORED = -100
"""The label of a token that carries no loss."""
_RESULT = re.compile(r"(\n<result>\n.*?\n</result>\n)", re.DOTALL)

Row = dict[str, list[int]]
_Encoded = tuple[list[int], list[int], list[int]]
"""The prompt's ids, the answer's ids, and the answer's labels."""


async def row_of(example: Example, policy: str, arena: Arena) -> Row | None:
    """None if the prompt or the answer is over the run's limit."""
    chat = arena.chats.of(policy)
    encode = _as_handed_back if example.handed_back else _as_one_message
    prompt, ids, labels = await encode(example, chat, arena)
    # The last token only ends the answer.
    too_long = len(ids) - 1 > arena.settings.sampling_for(example.role, training=True).max_tokens
    if too_long or len(prompt) > arena.settings.max_prompt_tokens:
        return None
    return {"input_ids": [*prompt, *ids], "labels": [IGNORED] * len(prompt) + labels}


async def _as_one_message(example: Example, chat: Chat, arena: Arena) -> _Encoded:
    seat = arena.settings.roles[example.role]
    messages = example.messages
    schemas: Sequence[Any] = ()
    if seat.tools and not example.has_tools_shown:
        form = await arena.toolkit.format_for(example.role, chat, await arena.toolkit.offer(seat.tools))
        messages, schemas = form.introduce(messages), form.schemas
    # An answer with no reasoning follows a prompt that leaves no room for any, as a legal move does.
    thinks = reasoning.CLOSE in example.answer or not (chat.opens_reasoning or arena.game)
    prompt = chat.encode(messages, thinks, schemas)

    ids, labels = [], []
    for place, piece in enumerate(_RESULT.split(example.answer)):
        is_result = place % 2 == 1
        own = chat.encode_text(piece) if is_result else chat.encode_answer(piece, is_start=place == 0)
        ids += own
        labels += [IGNORED] * len(own) if is_result else own
    return prompt, [*ids, chat.end_id], [*labels, chat.end_id]


async def _as_handed_back(example: Example, chat: Chat, arena: Arena) -> _Encoded:
    assert example.handed_back
    schemas, calls = example.handed_back
    form = await arena.toolkit.format_for(example.role, chat, list(map(described, schemas)), hands_back=True)
    messages = form.introduce(example.messages)
    follows_result = messages[-1]["role"] == "tool"
    thinks = reasoning.CLOSE in example.answer or not chat.opens_reasoning
    prompt = chat.encode(messages, thinks, form.schemas, form.is_tags)
    answer = {"role": "assistant", "content": example.answer, "tool_calls": calls}
    if not calls:
        ids = [*chat.encode_answer(example.answer, is_start=not follows_result), chat.end_id]
    elif form.is_tags:
        ids = chat.encode_answer(in_tags(answer), is_start=not follows_result)
    else:
        # Only the template knows how its model writes a call. It may add a line break after the message's end.
        whole = chat.encode_after(None, [*messages, answer], form.schemas, generation_prompt=False)
        prompt = list(os.path.commonprefix([prompt, whole]))
        end = max((place for place, index in enumerate(whole) if chat.is_control(index)), default=0)
        ids = whole[len(prompt) : end + 1] or whole[len(prompt) :]
    return prompt, ids, ids
