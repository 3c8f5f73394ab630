"""A chat completion request. Each of its fields is honoured, or has no bearing on the answer, or is refused."""

import asyncio
import random
from typing import Any, Literal

from fastapi import Request
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from verl_arena.text.chat import Chat
from verl_arena.text.prompts import INSTRUCTION
from verl_arena.types.problem import Problem

_PIECE = 4096
"""Characters that are counted between two turns of the event loop."""
_NO_BEARING = (
    "user",
    "metadata",
    "store",
    "service_tier",
    "safety_identifier",
    "prompt_cache_key",
    "parallel_tool_calls",
)
_AS_IF_ABSENT: dict[str, tuple[Any, ...]] = {
    "n": (1,),
    "tools": ([],),
    "tool_choice": ("none", "auto"),
    "logprobs": (False,),
    "top_logprobs": (0,),
    "logit_bias": ({},),
    "response_format": ({"type": "text"},),
    "modalities": (["text"],),
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "repetition_penalty": (1,),
}


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.status = status
        self.body = {
            "error": {"message": message, "type": "server_error" if status >= 500 else "invalid_request_error"}
        }


class Part(BaseModel):
    type: Literal["text"]
    text: str


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[Part]
    tool_calls: list[Any] | None = Field(None, max_length=0)

    def plain(self) -> dict[str, str]:
        text = self.content if isinstance(self.content, str) else "\n".join(part.text for part in self.content)
        return {"role": self.role.replace("system", INSTRUCTION), "content": text}


class ChatRequest(BaseModel):
    model_config = ConfigDict(extra="allow")

    messages: list[ChatMessage] = Field(min_length=1)
    model: str = ""
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, gt=0, le=1)
    top_k: int | None = Field(None, ge=-1)
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    seed: int | None = None
    stop: str | list[str] | None = None

    @property
    def stops(self) -> list[str]:
        return list(filter(None, [self.stop] if isinstance(self.stop, str) else self.stop or ()))

    def problem(self) -> Problem:
        *context, last = (message.plain() for message in self.messages)
        seed = random.getrandbits(63) if self.seed is None else self.seed
        return Problem(last["content"], id=f"request-{seed}", context=tuple(context))

    def limits(self) -> dict[str, Any]:
        # Dividing logits by less than this could overflow, and fail the other requests of the batch.
        temperature = self.temperature and (self.temperature if self.temperature >= 1e-3 else 0.0)
        limits = {
            "temperature": temperature,
            "top_p": self.top_p,
            "top_k": self.top_k,
            "max_tokens": self.max_completion_tokens or self.max_tokens,
        }
        return {name: value for name, value in limits.items() if value is not None}


async def read_request(request: Request, max_bytes: int) -> ChatRequest:
    # A web page can send other types to a loopback port without the browser asking first.
    if not request.headers.get("content-type", "").lower().startswith("application/json"):
        raise Refusal(415, "Send JSON, with Content-Type: application/json.")
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > max_bytes:
            raise Refusal(413, f"The request is over the limit of {max_bytes:,} bytes.")
    try:
        asked = ChatRequest.model_validate_json(body)
    except ValidationError as error:
        first = error.errors()[0]
        raise Refusal(400, f"{'.'.join(map(str, first['loc'])) or 'body'}: {first['msg']}.") from None
    for name, value in (asked.model_extra or {}).items():
        if value is not None and name not in _NO_BEARING and value not in _AS_IF_ABSENT.get(name, ()):
            raise Refusal(400, f"{name:.60}: not supported by this server, which runs a workflow.")
    if asked.messages[-1].role != "user":
        raise Refusal(400, "The last message must be the user's.")
    return asked


async def is_far_too_long(asked: ChatRequest, chat: Chat, limit: int) -> bool:
    """Tokenising a huge prompt in one piece would hold up every other client. Another role's model may need fewer."""
    tokens = len(asked.messages)
    for text in (message.plain()["content"] for message in asked.messages):
        for start in range(0, len(text), _PIECE):
            if tokens > 2 * limit:
                return True
            tokens += len(chat.encode_text(text[start : start + _PIECE]))
            await asyncio.sleep(0)
    return tokens > 2 * limit
