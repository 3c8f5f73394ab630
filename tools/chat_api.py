"""A workflow behind OpenAI's chat completions protocol."""

import asyncio
import hmac
import json
import logging
import random
import time
import uuid
from collections.abc import AsyncIterator, Mapping
from typing import Any, Literal

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, Response, StreamingResponse
from pydantic import BaseModel, Field, ValidationError

from verl_arena.arena import Arena
from verl_arena.errors import ArenaError
from verl_arena.problem import Problem
from verl_arena.text.prompts import PromptTooLong

MAX_IN_FLIGHT = 256
_KEEP_ALIVE_SECONDS = 5.0
_log = logging.getLogger(__name__)


class Part(BaseModel):
    type: Literal["text"]
    text: str


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[Part]

    def plain(self) -> dict[str, str]:
        text = self.content if isinstance(self.content, str) else "\n".join(part.text for part in self.content)
        return {"role": self.role.replace("developer", "system"), "content": text}


class ChatRequest(BaseModel):
    """Other fields are ignored."""

    messages: list[ChatMessage] = Field(min_length=1)
    model: str = ""
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, gt=0, le=1)
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    seed: int | None = None
    stop: str | list[str] | None = None
    n: Literal[1] | None = None
    tools: list[Any] | None = Field(None, max_length=0)


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.status = status
        self.body = {
            "error": {"message": message, "type": "server_error" if status >= 500 else "invalid_request_error"}
        }


def chat_app(arena: Arena, models: Mapping[str, Mapping[str, str]], api_key: str | None, max_bytes: int) -> FastAPI:
    """`models` gives each name its seating. Any other name gets the first."""
    app = FastAPI(openapi_url=None)
    running = set[asyncio.Future[Any]]()

    @app.exception_handler(Refusal)
    async def refuse(request: Request, refusal: Refusal) -> Response:
        return JSONResponse(refusal.body, refusal.status)

    def admit(request: Request) -> None:
        given = request.headers.get("authorization", "").encode("latin-1")
        if api_key and not hmac.compare_digest(given, f"Bearer {api_key}".encode()):
            raise Refusal(401, "The API key is missing or wrong.")

    @app.get("/v1/models")
    async def list_models(request: Request) -> Response:
        admit(request)
        listed = [{"id": name, "object": "model", "created": 0, "owned_by": "verl-arena"} for name in models]
        return JSONResponse({"object": "list", "data": listed})

    @app.post("/v1/chat/completions")
    async def complete(request: Request) -> Response:
        admit(request)
        asked = await _read(request, max_bytes)
        if len(running) >= MAX_IN_FLIGHT:
            raise Refusal(429, f"{MAX_IN_FLIGHT} requests are being answered already.")
        name = asked.model if asked.model in models else next(iter(models))
        head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": name}
        running.add(work := asyncio.ensure_future(_answer(arena, asked, models[name])))
        work.add_done_callback(running.discard)
        while not (await asyncio.wait([work], timeout=1))[0]:
            if asked.stream:
                return StreamingResponse(_chunks(work, head, asked), media_type="text/event-stream")
            if await request.is_disconnected():
                work.cancel()
                return Response(status_code=499)
        message, finish, usage = work.result()
        if asked.stream:
            return StreamingResponse(_chunks(work, head, asked), media_type="text/event-stream")
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return JSONResponse({**head, "object": "chat.completion", "choices": [choice], "usage": usage})

    return app


async def _read(request: Request, max_bytes: int) -> ChatRequest:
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
    if asked.messages[-1].role != "user":
        raise Refusal(400, "The last message must be the user's.")
    return asked


async def _answer(arena: Arena, asked: ChatRequest, seating: Mapping[str, str]) -> tuple[dict[str, str], str, Any]:
    *context, last = (message.plain() for message in asked.messages)
    seed = random.getrandbits(63) if asked.seed is None else asked.seed
    problem = Problem(last["content"], id=f"request-{seed}", context=tuple(context))
    # Dividing logits by less than this could overflow, and fail the other requests of the batch.
    temperature = asked.temperature and (asked.temperature if asked.temperature >= 1e-3 else 0.0)
    limits = {
        "temperature": temperature,
        "top_p": asked.top_p,
        "max_tokens": asked.max_completion_tokens or asked.max_tokens,
    }
    try:
        final, turns = await arena.answer(
            problem,
            seating,
            {name: value for name, value in limits.items() if value is not None},
        )
    except PromptTooLong:
        limit = arena.settings.max_prompt_tokens
        raise Refusal(400, f"The messages do not fit a role's prompt of {limit} tokens.") from None
    except ArenaError as error:
        _log.error("%s", error)
        raise Refusal(500, "The workflow failed. The server's log says why.") from None
    text = whole = arena.recipe.reply(final)
    for stop in filter(None, [asked.stop] if isinstance(asked.stop, str) else asked.stop or ()):
        text = text.partition(stop)[0]
    written = sum(turn.tokens for turn in turns)
    total = sum(len(turn.prompt_ids) + len(turn.ids) for turn in turns)
    usage = {"prompt_tokens": total - written, "completion_tokens": written, "total_tokens": total}
    return {"role": "assistant", "content": text}, "length" if final.truncated and text == whole else "stop", usage


async def _chunks(work: asyncio.Future[Any], head: dict[str, Any], asked: ChatRequest) -> AsyncIterator[str]:
    """Which turn is the answer is known only when the workflow returns, so the text comes at the end."""

    def chunk(delta: dict[str, str] | None, finish: str | None = None, **more: Any) -> str:
        choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
        return f"data: {json.dumps({**head, 'object': 'chat.completion.chunk', 'choices': choices, **more})}\n\n"

    try:
        yield chunk({"role": "assistant", "content": ""})
        while not (await asyncio.wait([work], timeout=_KEEP_ALIVE_SECONDS))[0]:
            yield ": working\n\n"
        message, finish, usage = work.result()
        for line in message["content"].splitlines(keepends=True):
            yield chunk({"content": line})
        yield chunk({}, finish)
        if (asked.stream_options or {}).get("include_usage"):
            yield chunk(None, usage=usage)
    except Refusal as refusal:
        yield f"data: {json.dumps(refusal.body)}\n\n"
    finally:
        work.cancel()
    yield "data: [DONE]\n\n"
