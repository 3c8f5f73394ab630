"""What `verl-arena serve` puts behind OpenAI's protocol: the whole workflow as one model, or each role as one."""

import functools
import logging
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from fastapi import FastAPI, Request

from verl_arena.arena import Arena
from verl_arena.errors import ArenaError, PromptRefused
from verl_arena.rollout.conversations import Conversations, cut_at, shown_text
from verl_arena.rollout.gateway.app import Backend, openai_app, require_key
from verl_arena.rollout.gateway.protocol import Answer, ModelRequest, Refusal, too_long, unsupported
from verl_arena.rollout.gateway.responses import new_histories
from verl_arena.rollout.gateway.roles import answer_of, refuse_if_far_too_long, request_for, role_for
from verl_arena.rollout.generator import Listener
from verl_arena.text import reasoning
from verl_arena.text.prompts import INSTRUCTION, PromptTooLong
from verl_arena.types.problem import Problem
from verl_arena.types.turn import Turn
from verl_arena.utils.notices import notice
from verl_arena.utils.retry import waiting
from verl_arena.utils.secrets import masked, remember

MAX_IN_FLIGHT = 256
WAIT_MINUTES = 0.5
"""For a server behind this one that is down. A client waits no longer."""
REMEMBERED_TOKENS = 2**22
"""Of recent turns, so that a conversation goes on from the tokens that were sampled, as it did in training."""
_log = logging.getLogger(__name__)


def chat_app(arena: Arena, models: Mapping[str, Mapping[str, str]], api_key: str | None, max_bytes: int) -> FastAPI:
    """Serve the workflow. `models` gives each name its seating, and any other name gets the first."""
    return _app(_WholeWorkflow(arena, models), api_key, max_bytes)


def roles_app(arena: Arena, seating: Mapping[str, str], api_key: str | None, max_bytes: int) -> FastAPI:
    """Serve each role under its name."""
    return _app(_EachRole(arena, seating), api_key, max_bytes)


def _app(backend: Backend, api_key: str | None, max_bytes: int) -> FastAPI:
    remember(api_key)

    def admit(request: Request) -> Backend:
        if api_key:
            require_key(request, api_key)
        return backend

    return openai_app(admit, max_bytes)


class _Served:
    """What both backends share."""

    is_live = True

    def __init__(self, arena: Arena) -> None:
        self.histories = new_histories()
        self._arena = arena
        self._in_flight = 0

    def note_refusal(self, refusal: Refusal) -> None:
        """Only its client is told."""

    @contextmanager
    def _answering(self) -> Iterator[None]:
        """Bound the requests in flight, and keep the details of a failure from the client."""
        if self._in_flight >= MAX_IN_FLIGHT:
            raise Refusal(429, f"{MAX_IN_FLIGHT} requests are being answered already.", "rate_limit_exceeded")
        settings = self._arena.settings
        self._in_flight += 1
        try:
            with waiting(min(WAIT_MINUTES, settings.arena.service_wait_minutes)):
                yield
        except PromptTooLong:
            raise too_long(settings.max_prompt_tokens) from None
        except ArenaError as error:
            _log.error("%s", masked(str(error)))
            if isinstance(error, PromptRefused):
                message = "A role's endpoint or chat template refused the messages. The server's log says why."
                raise Refusal(400, message, "invalid_prompt", "messages") from None
            raise Refusal(500, "The workflow failed. The server's log says why.") from None
        finally:
            self._in_flight -= 1


class _WholeWorkflow(_Served):
    def __init__(self, arena: Arena, seatings: Mapping[str, Mapping[str, str]]) -> None:
        super().__init__(arena)
        self.models = list(seatings)
        self._seatings = seatings

    def model_for(self, request: ModelRequest) -> str:
        for_a_role = {"tools": request.tools, "response_format": request.schema is not None}
        for name in (*(name for name, is_set in for_a_role.items() if is_set), *request.overruled):
            raise unsupported(name, "this server, which runs a workflow. See verl-arena serve --roles")
        if request.messages[-1]["role"] != "user":
            raise Refusal(400, "The last message must be the user's.", "invalid_value", "messages")
        return request.model if request.model in self._seatings else next(iter(self._seatings))

    async def answer(self, request: ModelRequest, listener: Listener | None) -> Answer:
        arena, model = self._arena, self.model_for(request)
        *context, last = (
            message | {"role": INSTRUCTION} if message["role"] == "system" else message for message in request.messages
        )
        problem = Problem(last["content"], id=_problem_id(request), context=tuple(context))
        limits = request.sampling | ({"max_tokens": request.max_tokens} if request.max_tokens else {})
        with self._answering():
            await refuse_if_far_too_long(request, arena.chat, arena.settings.max_prompt_tokens)
            settling = _settling(listener, arena.recipe.reply, request.stop)
            final, turns = await arena.answer(problem, self._seatings[model], limits, settling)
        whole = arena.recipe.reply(final)
        text = cut_at(whole, request.stop)
        written = sum(turn.tokens for turn in turns)
        total = sum(len(turn.prompt_ids) + len(turn.ids) for turn in turns)
        return Answer(model, text, (), final.truncated and text == whole, total - written, written)


class _EachRole(_Served):
    def __init__(self, arena: Arena, seating: Mapping[str, str]) -> None:
        super().__init__(arena)
        self.models = list(arena.settings.roles)
        self._seating = seating
        self._conversations = Conversations(REMEMBERED_TOKENS)
        self._noted: set[str] = set()

    def model_for(self, request: ModelRequest) -> str:
        return role_for(request, self._arena.settings.roles)

    async def answer(self, request: ModelRequest, listener: Listener | None) -> Answer:
        arena, role = self._arena, self.model_for(request)
        if overruled := [name for name in request.overruled if name not in self._noted]:
            self._noted.update(overruled)
            notice(f"a request sets {', '.join(overruled)}, which has no effect here, as it had none in training")
        seat, problem = arena.settings.roles[role], Problem("", id=_problem_id(request))
        with self._answering():
            if not seat.endpoint:
                await refuse_if_far_too_long(request, arena.chat, arena.settings.max_prompt_tokens)
            asked = request_for(request, role, seat, problem)
            settling = _settling(listener, shown_text, request.stop)
            turn = await arena.answer_as_role(
                asked, problem, self._seating, self._conversations, request.sampling, settling
            )
        return answer_of(turn, request)


def _problem_id(request: ModelRequest) -> str:
    """Return the id from which the request's seeds are derived."""
    return f"request-{random.getrandbits(63) if request.seed is None else request.seed}"


def _settling(listener: Listener | None, reply: Callable[[Turn], str], stops: Sequence[str]) -> Listener | None:
    """Return a listener for the model's text so far, which passes on what the reply is sure to begin with."""

    def settled(written: Callable[[], str]) -> str:
        text = _without_start_of(written().rstrip("\N{REPLACEMENT CHARACTER}"), (reasoning.OPEN, reasoning.CLOSE))
        return _without_start_of(cut_at(reply(Turn("", text)), stops), stops)

    return listener and (lambda written: listener(functools.partial(settled, written)))


def _without_start_of(text: str, marks: Sequence[str]) -> str:
    """Its end may turn out to be the start of one of the marks."""
    sizes = (size for mark in marks for size in range(1, min(len(mark), len(text) + 1)) if text.endswith(mark[:size]))
    return text[: len(text) - max(sizes, default=0)]
