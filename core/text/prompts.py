"""Building a role's prompt, and cutting other roles' text when it does not fit."""

import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from verl_arena.errors import ArenaError
from verl_arena.settings.arena import RoleSettings
from verl_arena.types.message import Message, read_message
from verl_arena.types.problem import Problem

CUT_MARK = " [...] "
INSTRUCTION = "developer"
"""In a problem's context, such a message ends each role's system prompt, even if `say` is given messages."""
_FIELD = re.compile(r"\{(\w+)\}")


class PromptTooLong(ArenaError):
    pass


@dataclass(frozen=True)
class Prompt:
    messages: list[Message]
    ids: list[int]
    cut_tokens: int = 0


def fill(template: str, fields: Mapping[str, str]) -> str:
    """Replace each `{name}` in the template with `fields[name]`, in one pass.

    Other braces, and braces inside the inserted values, are left unchanged.
    """
    return _FIELD.sub(lambda found: fields.get(found[1], found[0]), template)


def template_fields(template: str) -> set[str]:
    """Return the names of the `{name}` placeholders in a template."""
    return set(_FIELD.findall(template))


def opening(role: RoleSettings, problem: Problem) -> list[Message]:
    """The messages before the role's own: the system prompt, the role's examples, and the data's context."""
    given = [message["content"] for message in problem.context if message["role"] == "system"]
    # The data's system text is a part of the problem, so the role's own does not replace it.
    texts = dict.fromkeys(filter(None, [role.system, *given]))
    has_system = role.system is not None or bool(given)
    system = _with_instructions([{"role": "system", "content": "\n\n".join(texts)}] if has_system else [], problem)
    examples = [
        {"role": speaker, "content": text}
        for example in role.examples
        for speaker, text in zip(("user", "assistant"), example, strict=True)
    ]
    history = [message for message in problem.context if message["role"] not in ("system", INSTRUCTION)]
    return [*system, *examples, *history]


def _with_instructions(messages: list[Message], problem: Problem) -> list[Message]:
    texts = [message["content"] for message in _instructions(problem)]
    if not texts:
        return messages
    own = [message["content"] for message in messages[:1] if message["role"] == "system"]
    return [{"role": "system", "content": "\n\n".join([*own, *texts])}, *messages[len(own) :]]


def messages_for(
    name: str, role: RoleSettings, problem: Problem, prompt: str | Sequence[Message] | None, fields: dict[str, str]
) -> list[Message]:
    """What a role is sent for the arguments of `say`."""
    if prompt is None or isinstance(prompt, str):
        given = fields if prompt is None else {"input": prompt, **fields}
        for field, value in given.items():
            if field not in template_fields(role.prompt):
                raise ArenaError(f"arena.roles.{name}.prompt has no {{{field}}}, but is given one.")
            if not isinstance(value, str):
                raise TypeError(f"say() takes text for {field}, not {type(value).__name__}; a turn's is turn.text")
        content = fill(role.prompt, {"problem": problem.text, "input": problem.text, **given})
        return [*opening(role, problem), {"role": "user", "content": content}]
    if fields or not isinstance(prompt, Sequence) or not prompt:
        raise TypeError("say() takes text and fields, or a list of {'role': ..., 'content': text} messages")
    try:
        messages = list(map(read_message, prompt))
    except ValueError as error:
        raise TypeError(f"say() takes text and fields, or a list of messages in OpenAI's shape: {error}") from None
    if role.system is not None and messages[0]["role"] != "system":
        messages = [{"role": "system", "content": role.system}, *messages]
    return _with_instructions([message for message in messages if message not in _instructions(problem)], problem)


def _instructions(problem: Problem) -> list[Message]:
    return [message for message in problem.context if message["role"] == INSTRUCTION]


def fit(
    messages: list[Message],
    encode: Callable[[Sequence[Message]], list[int]],
    limit: int,
    problem: Problem,
    quotes: Iterable[str],
) -> Prompt:
    """Encode the messages in at most `limit` tokens.

    The quotes (other roles' text) lose their middles, longest first. If that is not enough, as when a workflow reworded
    what it quotes, every stretch around the problem does. The problem and its context are never cut.
    """
    ids = encode(messages)
    if len(ids) <= limit:
        return Prompt(messages, ids)
    kept = {problem.text, *(message["content"] for message in problem.context)} - {""}
    quoted = {quote for quote in quotes if len(quote) > len(CUT_MARK)} - kept
    tries: list[set[str] | None] = [quoted] if quoted else []
    if quoted and any(problem.text in message["content"] for message in messages):
        tries.append(None)
    for cuttable in tries:
        capped = functools.partial(_cap, messages, kept, cuttable)
        low = 0
        high = max(len(message["content"]) for message in messages)
        if len(encode(capped(low))) > limit:
            continue
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if len(encode(capped(middle))) <= limit else (low, middle)
        shorter = capped(low)
        shorter_ids = encode(shorter)
        return Prompt(shorter, shorter_ids, len(ids) - len(shorter_ids))
    raise PromptTooLong(
        f"A prompt for problem {problem.id} has {len(ids)} tokens, and cutting other roles' text does not bring it "
        f"under data.max_prompt_length={limit}. Raise that limit."
    )


def _cap(messages: list[Message], kept: set[str], quoted: set[str] | None, cap: int) -> list[Message]:
    """Cut each quote to `cap` characters; with None for the quotes, each stretch between kept texts."""
    known = sorted(kept | (quoted or set()), key=len, reverse=True)
    pattern = re.compile("(" + "|".join(map(re.escape, known)) + ")")

    def cut(piece: str) -> str:
        spared = piece in kept or (quoted is not None and piece not in quoted)
        if spared or len(piece) <= cap + len(CUT_MARK):
            return piece
        return piece[: cap - cap // 2] + CUT_MARK + piece[len(piece) - cap // 2 :]

    return [{**message, "content": "".join(map(cut, pattern.split(message["content"])))} for message in messages]
