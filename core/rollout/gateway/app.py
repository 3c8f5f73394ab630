"""The HTTP side of both APIs: routes, size limits, errors, streams, and clients that leave."""

import asyncio
import contextlib
import hmac
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from typing import Any, Protocol

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, Response, StreamingResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from verl_arena.rollout.gateway.chat_completions import ChatCompletions
from verl_arena.rollout.gateway.protocol import Answer, Api, ModelRequest, Refusal
from verl_arena.rollout.gateway.responses import Histories, Responses
from verl_arena.rollout.generator import Listener

_KEEP_ALIVE_SECONDS = 5.0
_MOST_DISCARDED_BYTES = 2**28
_CLIENT_LEFT = 499


class Backend(Protocol):
    """What answers the requests of one client, once that has been admitted."""

    models: list[str]
    histories: Histories
    is_live: bool
    """A stream begins before its answer is known. Otherwise a client that gives up has seen nothing, and can retry."""

    def model_for(self, request: ModelRequest) -> str:
        """Return the name of the model that will answer, or raise a Refusal."""

    async def answer(self, request: ModelRequest, listener: Listener | None) -> Answer:
        """Answer, or raise a Refusal. The listener may be told of text that the answer is sure to begin with."""

    def note_refusal(self, refusal: Refusal) -> None:
        """Take note that a request has been refused."""


def openai_app(admit: Callable[[Request], Backend], max_bytes: int, prefix: str = "") -> FastAPI:
    """Return the app. `admit` finds a request's backend, or raises a Refusal."""
    app = FastAPI(openapi_url=None)

    async def respond(request: Request, read: Callable[[bytes, Backend], Api]) -> Response:
        backend = admit(request)
        try:
            return await _respond(read(await _content(request, max_bytes), backend), backend, request)
        except Refusal as refusal:
            backend.note_refusal(refusal)
            raise
        except ClientDisconnect:
            return Response(status_code=_CLIENT_LEFT)

    async def chat_completions(request: Request) -> Response:
        return await respond(request, lambda content, backend: ChatCompletions(content))

    async def responses(request: Request) -> Response:
        return await respond(request, lambda content, backend: Responses(content, backend.histories))

    async def models(request: Request) -> Response:
        names = admit(request).models
        listed = [{"id": name, "object": "model", "created": 0, "owned_by": "verl-arena"} for name in names]
        return JSONResponse({"object": "list", "data": listed})

    app.add_route(f"{prefix}/v1/chat/completions", chat_completions, ["POST"])
    app.add_route(f"{prefix}/v1/responses", responses, ["POST"])
    app.add_route(f"{prefix}/v1/models", models, ["GET"])
    app.add_exception_handler(Refusal, _refuse)
    app.add_exception_handler(HTTPException, _refuse_route)
    return app


def require_key(request: Request, key: str | None) -> None:
    """Refuse a request whose bearer token is not the key. With None for the key, none is right."""
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if not (key and scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode("latin-1"), key.encode())):
        raise Refusal(401, "The API key is missing or wrong.", "invalid_api_key")


class _Work:
    """The making of one answer. It is cancelled when its client leaves."""

    def __init__(self, backend: Backend, asked: ModelRequest, request: Request) -> None:
        self._loop = asyncio.get_running_loop()
        self._settled: Callable[[], str] = str
        self._changed = asyncio.Event()
        self.task = asyncio.ensure_future(backend.answer(asked, self._hear if asked.stream else None))
        # Its body has been read, so the next message is that it has gone.
        watcher = asyncio.ensure_future(request.receive())
        watcher.add_done_callback(lambda _: self.task.cancel())
        self.task.add_done_callback(lambda _: watcher.cancel())
        self.task.add_done_callback(lambda _: self._changed.set())

    def settled_text(self) -> str:
        """Return what the answer is sure to begin with."""
        self._changed.clear()
        return self._settled()

    async def wait(self, seconds: float) -> bool:
        """Tell whether there is news within this time."""
        news = asyncio.ensure_future(self._changed.wait())
        try:
            return bool((await asyncio.wait([news], timeout=seconds))[0])
        finally:
            news.cancel()

    def _hear(self, settled: Callable[[], str]) -> None:
        self._settled = settled
        self._loop.call_soon_threadsafe(self._changed.set)


async def _respond(api: Api, backend: Backend, request: Request) -> Response:
    asked = replace(api.request, is_retry=request.headers.get("x-stainless-retry-count", "0") != "0")
    model = backend.model_for(asked)
    work = _Work(backend, asked, request)
    # A live stream waits a moment, so that a request that cannot be answered still gets its status.
    await (work.wait(1) if asked.stream and backend.is_live else asyncio.wait([work.task]))
    if work.task.cancelled():
        return Response(status_code=_CLIENT_LEFT)
    if asked.stream and not (work.task.done() and work.task.exception()):
        return StreamingResponse(_events(api, model, work), media_type="text/event-stream")
    return JSONResponse(api.whole(work.task.result()))


async def _events(api: Api, model: str, work: _Work) -> AsyncIterator[str]:
    """Yield the text that the backend tells of as it is sampled, and the rest at the end."""
    sent = ""
    try:
        yield "".join(api.begin(model))
        while not work.task.done():
            text = work.settled_text()
            if len(text) > len(sent) and text.startswith(sent):
                yield "".join(api.add_text(text[len(sent) :]))
                sent = text
            if not await work.wait(_KEEP_ALIVE_SECONDS):
                yield ": working\n\n"
        if work.task.cancelled():
            return
        answer = work.task.result()
        # What was sent cannot be taken back, as when the model has since closed a reasoning that it never opened.
        rest = answer.text[len(sent) :] if answer.text.startswith(sent) else f"\n\n{answer.text}"
        yield "".join([*(api.add_text(rest) if rest else ()), *api.end(answer)])
    except Refusal as refusal:
        yield "".join(api.fail(refusal))
    finally:
        work.task.cancel()


async def _content(request: Request, max_bytes: int) -> bytes:
    # A web page can send other types to a loopback port without the browser asking first.
    if not request.headers.get("content-type", "").lower().startswith("application/json"):
        raise Refusal(415, "Send JSON, with Content-Type: application/json.", "unsupported_media_type")
    content = bytearray()
    async for piece in request.stream():
        content += piece
        if len(content) > max_bytes:
            raise Refusal(413, f"The request is over the limit of {max_bytes:,} bytes.", "request_too_large")
    return bytes(content)


async def _refuse(request: Request, refusal: Any) -> Response:
    # A client that is still sending would see a broken connection, and not the reason.
    discarded = 0
    with contextlib.suppress(ClientDisconnect, RuntimeError):
        async for piece in request.stream():
            discarded += len(piece)
            if discarded > _MOST_DISCARDED_BYTES:
                break
    headers = {} if refusal.status == 429 else {"x-should-retry": "false"}
    return JSONResponse({"error": refusal.error}, refusal.status, headers)


async def _refuse_route(request: Request, error: Any) -> Response:
    message = "This server answers only POST /v1/chat/completions, POST /v1/responses and GET /v1/models."
    return await _refuse(request, Refusal(error.status_code, message, "unknown_url"))
