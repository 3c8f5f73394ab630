"""OpenAI's Chat Completions API."""

import time
import uuid
from collections.abc import Iterator
from typing import Any

from pydantic import Field

from verl_arena.rollout.gateway.protocol import Answer, Body, Refusal, checked_message, event, read_body

_DONE = "data: [DONE]\n\n"


class ChatBody(Body):
    messages: list[dict[str, Any]]
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    response_format: dict[str, Any] | None = None


class ChatCompletions:
    """An `Api`."""

    def __init__(self, content: bytes) -> None:
        body = read_body(ChatBody, content)
        messages = [checked_message(message, f"messages[{place}]") for place, message in enumerate(body.messages)]
        self.request = body.request(messages, body.max_completion_tokens or body.max_tokens, body.response_format)
        self._streams_usage = bool((body.stream_options or {}).get("include_usage"))
        self._head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time())}

    def whole(self, answer: Answer) -> dict[str, Any]:
        message: dict[str, Any] = {"role": "assistant", "content": answer.text}
        if answer.tool_calls:
            message |= {"content": answer.text or None, "tool_calls": list(answer.tool_calls)}
        choice = {"index": 0, "message": message, "finish_reason": _finish_reason(answer)}
        head = self._head | {"object": "chat.completion", "model": answer.model}
        return head | {"choices": [choice], "usage": _usage(answer)}

    def begin(self, model: str) -> Iterator[str]:
        self._head |= {"object": "chat.completion.chunk", "model": model}
        yield self._chunk({"role": "assistant", "content": ""})

    def add_text(self, text: str) -> Iterator[str]:
        yield self._chunk({"content": text})

    def end(self, answer: Answer) -> Iterator[str]:
        for index, call in enumerate(answer.tool_calls):
            yield self._chunk({"tool_calls": [{"index": index, **call}]})
        yield self._chunk({}, _finish_reason(answer))
        if self._streams_usage:
            yield event(self._head | {"choices": [], "usage": _usage(answer)})
        yield _DONE

    def fail(self, refusal: Refusal) -> Iterator[str]:
        yield event({"error": refusal.error})
        yield _DONE

    def _chunk(self, delta: dict[str, Any], finish_reason: str | None = None) -> str:
        return event(self._head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]})


def _finish_reason(answer: Answer) -> str:
    if answer.tool_calls:
        return "tool_calls"
    return "length" if answer.truncated else "stop"


def _usage(answer: Answer) -> dict[str, int]:
    total = answer.prompt_tokens + answer.answer_tokens
    return {"prompt_tokens": answer.prompt_tokens, "completion_tokens": answer.answer_tokens, "total_tokens": total}
