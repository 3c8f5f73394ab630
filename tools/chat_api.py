"""A workflow behind OpenAI's chat completions protocol."""

import asyncio
import hmac
import json
import logging
import time
import uuid
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, Response, StreamingResponse

from verl_arena.arena import Arena
from verl_arena.errors import ArenaError, PromptRefused
from verl_arena.text import reasoning
from verl_arena.text.prompts import PromptTooLong
from verl_arena.tools.chat_request import ChatRequest, Refusal, is_far_too_long, read_request
from verl_arena.types.turn import Turn
from verl_arena.utils.retry import waiting
from verl_arena.utils.secrets import masked, remember

MAX_IN_FLIGHT = 256
WAIT_MINUTES = 0.5
"""For a server behind this one that is down. A client waits no longer."""
_KEEP_ALIVE_SECONDS = 5.0
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Answer:
    text: str
    finish: str
    usage: dict[str, int]


class Work:
    """One request's run of the workflow. It ends when its client leaves."""

    def __init__(self, arena: Arena, asked: ChatRequest, seating: Mapping[str, str], request: Request) -> None:
        self._arena, self._asked = arena, asked
        self._loop = asyncio.get_running_loop()
        self._written: Callable[[], str] = str
        self.changed = asyncio.Event()
        self.task = asyncio.ensure_future(self._answer(seating))
        # Its body has been read, so the next message is that it has gone.
        watcher = asyncio.ensure_future(request.receive())
        watcher.add_done_callback(lambda _: self.task.cancel())
        self.task.add_done_callback(lambda _: watcher.cancel())
        self.task.add_done_callback(lambda _: self.changed.set())

    def settled_text(self) -> str:
        """What the reply is sure to begin with."""
        self.changed.clear()
        written = _without_start_of(
            self._written().rstrip("\N{REPLACEMENT CHARACTER}"), (reasoning.OPEN, reasoning.CLOSE)
        )
        return _without_start_of(self._cut(self._arena.recipe.reply(Turn("", written))), self._asked.stops)

    async def wait(self, seconds: float) -> bool:
        """Whether there is news."""
        news = asyncio.ensure_future(self.changed.wait())
        try:
            return bool((await asyncio.wait([news], timeout=seconds))[0])
        finally:
            news.cancel()

    def _hear(self, written: Callable[[], str]) -> None:
        self._written = written
        self._loop.call_soon_threadsafe(self.changed.set)

    def _cut(self, text: str) -> str:
        return text[: min((text.index(stop) for stop in self._asked.stops if stop in text), default=len(text))]

    async def _answer(self, seating: Mapping[str, str]) -> Answer:
        arena, asked = self._arena, self._asked
        limit = arena.settings.max_prompt_tokens
        try:
            if await is_far_too_long(asked, arena.chat, limit):
                raise PromptTooLong
            with waiting(min(WAIT_MINUTES, arena.settings.arena.service_wait_minutes)):
                listener = self._hear if asked.stream else None
                final, turns = await arena.answer(asked.problem(), seating, asked.limits(), listener)
        except PromptTooLong:
            raise Refusal(400, f"The messages do not fit a role's prompt of {limit} tokens.") from None
        except ArenaError as error:
            _log.error("%s", masked(str(error)))
            if isinstance(error, PromptRefused):
                raise Refusal(400, "A role's endpoint refused the messages. The server's log says why.") from None
            raise Refusal(500, "The workflow failed. The server's log says why.") from None
        whole = arena.recipe.reply(final)
        text = self._cut(whole)
        written = sum(turn.tokens for turn in turns)
        total = sum(len(turn.prompt_ids) + len(turn.ids) for turn in turns)
        usage = {"prompt_tokens": total - written, "completion_tokens": written, "total_tokens": total}
        return Answer(text, "length" if final.truncated and text == whole else "stop", usage)


def chat_app(arena: Arena, models: Mapping[str, Mapping[str, str]], api_key: str | None, max_bytes: int) -> FastAPI:
    """`models` gives each name its seating. Any other name gets the first."""
    remember(api_key)
    app = FastAPI(openapi_url=None)
    running = set[asyncio.Future[Any]]()

    @app.exception_handler(Refusal)
    async def refuse(request: Request, refusal: Refusal) -> Response:
        return JSONResponse(refusal.body, refusal.status)

    def admit(request: Request) -> None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(given.strip().encode("latin-1"), (api_key or "").encode())
        if api_key and not (scheme.lower() == "bearer" and is_right):
            raise Refusal(401, "The API key is missing or wrong.")

    @app.get("/v1/models")
    async def list_models(request: Request) -> Response:
        admit(request)
        listed = [{"id": name, "object": "model", "created": 0, "owned_by": "verl-arena"} for name in models]
        return JSONResponse({"object": "list", "data": listed})

    @app.post("/v1/chat/completions")
    async def complete(request: Request) -> Response:
        admit(request)
        asked = await read_request(request, max_bytes)
        if len(running) >= MAX_IN_FLIGHT:
            raise Refusal(429, f"{MAX_IN_FLIGHT} requests are being answered already.")
        name = asked.model if asked.model in models else next(iter(models))
        head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": name}
        work = Work(arena, asked, models[name], request)
        running.add(work.task)
        work.task.add_done_callback(running.discard)
        # A stream waits a moment, so that a request that cannot be answered still gets its status.
        await (work.wait(1) if asked.stream else asyncio.wait([work.task]))
        if work.task.cancelled():
            return Response(status_code=499)
        if asked.stream and not (work.task.done() and work.task.exception()):
            return StreamingResponse(_chunks(work, head, asked), media_type="text/event-stream")
        answer = work.task.result()
        choice = {"index": 0, "message": {"role": "assistant", "content": answer.text}, "finish_reason": answer.finish}
        return JSONResponse({**head, "object": "chat.completion", "choices": [choice], "usage": answer.usage})

    return app


async def _chunks(work: Work, head: dict[str, Any], asked: ChatRequest) -> AsyncIterator[str]:
    """The text of a turn that is marked as final comes as it is sampled, and any other's at the end."""

    def chunk(delta: dict[str, str] | None, finish: str | None = None, **more: Any) -> str:
        choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
        return f"data: {json.dumps({**head, 'object': 'chat.completion.chunk', 'choices': choices, **more})}\n\n"

    sent = ""
    try:
        yield chunk({"role": "assistant", "content": ""})
        while not work.task.done():
            text = work.settled_text()
            if len(text) > len(sent) and text.startswith(sent):
                yield chunk({"content": text[len(sent) :]})
                sent = text
            if not await work.wait(_KEEP_ALIVE_SECONDS):
                yield ": working\n\n"
        if work.task.cancelled():
            return
        answer = work.task.result()
        # What was sent cannot be taken back, as when the model has since closed a reasoning that it never opened.
        rest = answer.text[len(sent) :] if answer.text.startswith(sent) else f"\n\n{answer.text}"
        for line in rest.splitlines(keepends=True):
            yield chunk({"content": line})
        yield chunk({}, answer.finish)
        if (asked.stream_options or {}).get("include_usage"):
            yield chunk(None, usage=answer.usage)
    except Refusal as refusal:
        yield f"data: {json.dumps(refusal.body)}\n\n"
    finally:
        work.task.cancel()
    yield "data: [DONE]\n\n"


def _without_start_of(text: str, marks: Sequence[str]) -> str:
    """Its end may turn out to be the start of one of the marks."""
    sizes = (size for mark in marks for size in range(1, min(len(mark), len(text) + 1)) if text.endswith(mark[:size]))
    return text[: len(text) - max(sizes, default=0)]
