"""OpenAI's Responses API, which the Agents SDK uses by default."""

import itertools
import time
import uuid
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from dataclasses import replace
from typing import Any

from cachetools import LRUCache
from pydantic import Field

from verl_arena.rollout.gateway.protocol import Answer, Body, Refusal, checked_message, event, invalid, read_body
from verl_arena.types.message import Call, Message, call_of, read_message, spelled_out

Histories = MutableMapping[str, list[Message]]
"""By a response's id, its conversation, for `previous_response_id`."""
MAX_STORED_CHARACTERS = 2**26


def new_histories() -> Histories:
    """Return a store that forgets the oldest responses once it is full."""

    def size(messages: Sequence[Message]) -> int:
        return min(MAX_STORED_CHARACTERS, sum(len(spelled_out(message)) + 200 for message in messages))

    return LRUCache(MAX_STORED_CHARACTERS, getsizeof=size)


class ResponsesBody(Body):
    input: str | list[dict[str, Any]]
    instructions: str | None = None
    max_output_tokens: int | None = Field(None, ge=1)
    previous_response_id: str | None = None
    store: bool | None = None
    text: dict[str, Any] | None = None


class Responses:
    """An `Api`."""

    def __init__(self, content: bytes, histories: Histories) -> None:
        self._body = body = read_body(ResponsesBody, content)
        self._histories = histories
        previous = body.previous_response_id
        if previous and previous not in histories:
            message = f"No response {previous!r:.60} is stored here."
            raise Refusal(400, message, "previous_response_not_found", "previous_response_id")
        self._conversation = [*(histories[previous] if previous else ()), *_messages_in(body.input)]
        instructions = [{"role": "system", "content": body.instructions}] if body.instructions else []
        text = body.text or {}
        if not isinstance(text.get("format") or {}, dict):
            raise invalid("text.format", "it must be an object")
        request = body.request([*instructions, *self._conversation], body.max_output_tokens, text.get("format"))
        verbosity = ("verbosity",) if text.get("verbosity") else ()
        self.request = replace(request, overruled=request.overruled + verbosity)

        self._id = uuid.uuid4().hex
        self._created = int(time.time())
        self._numbers = itertools.count()
        self._model = body.model
        self._has_text = False

    def whole(self, answer: Answer) -> dict[str, Any]:
        self._model = answer.model
        if self._body.store is not False:
            message = {"role": "assistant", "content": answer.text, "tool_calls": answer.tool_calls}
            self._histories[f"resp_{self._id}"] = [*self._conversation, read_message(message)]
        output = [self._message_item(answer.text)] if answer.text or not answer.tool_calls else []
        output += [self._call_item(call, place) for place, call in enumerate(answer.tool_calls)]
        usage = {
            "input_tokens": answer.prompt_tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": answer.answer_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": answer.prompt_tokens + answer.answer_tokens,
        }
        response = self._response("completed") | {"output": output, "usage": usage}
        if answer.truncated:
            return response | {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        return response

    def begin(self, model: str) -> Iterator[str]:
        self._model = model
        yield self._event("response.created", response=self._response("in_progress"))
        yield self._event("response.in_progress", response=self._response("in_progress"))

    def add_text(self, text: str) -> Iterator[str]:
        if not self._has_text:
            self._has_text = True
            item = self._message_item("") | {"status": "in_progress", "content": []}
            yield self._event("response.output_item.added", output_index=0, item=item)
            yield self._text_event("response.content_part.added", part=_text_part(""))
        if text:
            yield self._text_event("response.output_text.delta", delta=text, logprobs=[])

    def end(self, answer: Answer) -> Iterator[str]:
        response = self.whole(answer)
        for index, item in enumerate(response["output"]):
            if item["type"] == "message":
                yield from self.add_text("")
                yield self._text_event("response.output_text.done", text=answer.text, logprobs=[])
                yield self._text_event("response.content_part.done", part=_text_part(answer.text))
            else:
                about = {"item_id": item["id"], "output_index": index}
                begun = item | {"status": "in_progress", "arguments": ""}
                yield self._event("response.output_item.added", output_index=index, item=begun)
                yield self._event("response.function_call_arguments.delta", **about, delta=item["arguments"])
                call = {"name": item["name"], "arguments": item["arguments"]}
                yield self._event("response.function_call_arguments.done", **about, **call)
            yield self._event("response.output_item.done", output_index=index, item=item)
        yield self._event(f"response.{response['status']}", response=response)

    def fail(self, refusal: Refusal) -> Iterator[str]:
        details = {name: refusal.error[name] for name in ("code", "message", "param")}
        # OpenAI's clients raise for an event that has `error`.
        yield self._event("error", **details, error=refusal.error)

    def _response(self, status: str) -> dict[str, Any]:
        body = self._body
        return {
            "id": f"resp_{self._id}",
            "object": "response",
            "created_at": self._created,
            "model": self._model,
            "status": status,
            "output": [],
            "instructions": body.instructions,
            # LangChain parses a streamed answer only if the response names its format.
            "text": body.text or {"format": {"type": "text"}},
            "previous_response_id": body.previous_response_id,
            "parallel_tool_calls": body.parallel_tool_calls is not False,
            "tool_choice": body.tool_choice or "auto",
            "tools": [{"type": "function", **tool.schema["function"]} for tool in self.request.tools],
        }

    def _message_item(self, text: str) -> dict[str, Any]:
        item = {"type": "message", "id": f"msg_{self._id}", "role": "assistant", "status": "completed"}
        return {**item, "content": [_text_part(text)]}

    def _call_item(self, call: Call, place: int) -> dict[str, Any]:
        item = {"type": "function_call", "id": f"fc_{self._id}{place}", "call_id": call["id"], "status": "completed"}
        return item | call["function"]

    def _text_event(self, kind: str, **fields: Any) -> str:
        return self._event(kind, item_id=f"msg_{self._id}", output_index=0, content_index=0, **fields)

    def _event(self, kind: str, **fields: Any) -> str:
        return event({"type": kind, "sequence_number": next(self._numbers), **fields}, kind)


def _text_part(text: str) -> dict[str, Any]:
    return {"type": "output_text", "text": text, "annotations": []}


def _messages_in(items: str | Sequence[Mapping[str, Any]]) -> list[Message]:
    """Return the input as chat messages, in which an answer's text and its calls are one."""
    if isinstance(items, str):
        return [{"role": "user", "content": items}]
    messages: list[Message] = []
    for place, item in enumerate(items):
        param, kind = f"input[{place}]", item.get("type") or "message"
        if kind == "message":
            messages.append(checked_message(item, param))
        elif kind == "function_call":
            call = call_of(item.get("call_id", ""), item.get("name"), item.get("arguments"))  # type: ignore[arg-type]
            calling = checked_message({"role": "assistant", "tool_calls": [call]}, param)
            if messages and messages[-1]["role"] == "assistant":
                messages[-1].setdefault("tool_calls", []).extend(calling["tool_calls"])
            else:
                messages.append(calling)
        elif kind == "function_call_output":
            result = {"role": "tool", "tool_call_id": item.get("call_id"), "content": item.get("output")}
            messages.append(checked_message(result, param))
        elif kind != "reasoning":
            # A role's own reasoning comes back with its tokens, and another model's is of no use to it.
            raise invalid(param, f"send messages, function calls and their outputs, not {kind!r:.40}")
    return messages
