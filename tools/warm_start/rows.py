"""An example as token ids, in the form in which the role is sampled."""

import re
from collections.abc import Sequence
from typing import Any

from verl_arena.arena import Arena
from verl_arena.text import reasoning
from verl_arena.tools.warm_start.examples import Example

IGNORED = -100
"""The label of a token that carries no loss."""
_RESULT = re.compile(r"(\n<result>\n.*?\n</result>\n)", re.DOTALL)

Row = dict[str, list[int]]


async def row_of(example: Example, policy: str, arena: Arena) -> Row | None:
    """None if the prompt or the answer is over the run's limit."""
    chat, seat = arena.chats.of(policy), arena.settings.roles[example.role]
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
    too_long = len(ids) > arena.settings.sampling_for(example.role, training=True).max_tokens
    if too_long or len(prompt) > arena.settings.max_prompt_tokens:
        return None
    return {"input_ids": [*prompt, *ids, chat.end_id], "labels": [IGNORED] * len(prompt) + [*labels, chat.end_id]}
