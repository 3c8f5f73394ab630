"""One episode's side of the gateway: each request becomes a turn, and a retry gets the recorded answer."""

import asyncio
import contextvars
from collections import defaultdict
from dataclasses import dataclass, replace

from verl_arena.errors import ArenaError, PromptRefused
from verl_arena.rollout.gateway.protocol import Answer, ModelRequest, Refusal, too_long
from verl_arena.rollout.gateway.responses import new_histories
from verl_arena.rollout.gateway.roles import MISSED_FORMAT, answer_of, refuse_if_far_too_long, request_for, role_for
from verl_arena.rollout.generator import Listener
from verl_arena.rollout.record import MissedFormat, Record, Request, TooManyTurns
from verl_arena.rollout.team import refuse_own_prompting
from verl_arena.settings.run import Settings
from verl_arena.text.chat import Chat
from verl_arena.text.prompts import PromptTooLong
from verl_arena.types.problem import Problem
from verl_arena.types.turn import Turn
from verl_arena.utils.notices import notice

BLOCKED_SECONDS = 2.5
"""Between two looks at an event loop that has not taken up a request."""


class BlockingClient(ArenaError):
    def __init__(self) -> None:
        super().__init__(
            "The workflow waits for the gateway without an `await`, so the gateway cannot answer. Use an async client, "
            "such as AsyncOpenAI or LangGraph's ainvoke, or run the program in `await verl_arena.in_thread(function)`."
        )


@dataclass
class _Exchange:
    """A request, with all its retries."""

    task: "asyncio.Task[tuple[Turn, Answer]]"
    waiting: int = 0
    """How many clients are waiting for the answer."""
    is_seen: bool = False


class Session:
    """A `Backend`. The gateway's thread calls it, and it does its work on the episode's event loop."""

    is_live = False

    def __init__(
        self, settings: Settings, problem: Problem, record: Record, chat: Chat, task: asyncio.Task, noted: set[str]
    ) -> None:
        """`task` runs the workflow. `noted` has the topics that the run's user has been told of."""
        self.models = list(settings.roles)
        self.histories = new_histories()
        self.refusals = 0
        self.fatal: Exception | None = None
        """An error that has ended the episode, whatever the program makes of it."""
        self.policys_fault: Exception | None = None
        """What a policy has done to the latest request, in case the program does not survive it."""
        self._settings, self._problem, self._record, self._chat = settings, problem, record, chat
        self._task, self._noted = task, noted
        self._loop = task.get_loop()
        # Turns are made under the episode's time limits.
        self._context = contextvars.copy_context()
        self._exchanges = defaultdict[str, list[_Exchange]](list)
        self._is_closed = False

    def model_for(self, request: ModelRequest) -> str:
        return role_for(request, self._settings.roles)

    def note_refusal(self, refusal: Refusal) -> None:
        if not (self.fatal or self._is_closed):
            self.refusals += 1
            self._note(str(refusal.error["code"]), f"the gateway refused a request: {refusal}")

    async def answer(self, request: ModelRequest, listener: Listener | None) -> Answer:
        is_taken_up = False

        async def take_up() -> Answer:
            nonlocal is_taken_up
            is_taken_up = True
            return await self._answer(request)

        answered = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(take_up(), self._loop))
        try:
            was_blocked = False
            while not (await asyncio.wait([answered], timeout=None if is_taken_up else BLOCKED_SECONDS))[0]:
                is_blocked = not is_taken_up and asyncio.current_task(self._loop) is self._task
                if is_blocked and was_blocked:
                    self.fatal = BlockingClient()
                    raise Refusal(400, str(self.fatal), "blocking_client")
                was_blocked = is_blocked
            if answered.cancelled():
                raise _ended()
            return answered.result()
        finally:
            answered.cancel()

    def close(self) -> int:
        """End the requests that are open. Keep answers that reached nobody out of training, and return their number."""
        self._is_closed = True
        unseen = 0
        for exchange in (exchange for alike in self._exchanges.values() for exchange in alike):
            if exchange.task.cancel() or exchange.task.cancelled() or exchange.task.exception() or exchange.is_seen:
                continue
            turn, _ = exchange.task.result()
            turn.trainable = False
            turn.notes["unseen"] = True
            unseen += 1
        return unseen

    async def _answer(self, asked: ModelRequest) -> Answer:
        if self._is_closed or self.fatal:
            raise _ended()
        role = self.model_for(asked)
        request = request_for(asked, role, self._settings.roles[role], self._problem)
        if overruled := [*asked.sampling, *asked.overruled]:
            self._note(
                "overruled",
                f"the program sets {', '.join(overruled)}, but the run's sampling settings are used instead",
            )

        alike = self._exchanges[request.digest]
        exchange = _retried(alike, asked.is_retry)
        if exchange is None:
            self.policys_fault = None
            speaking = self._speak(replace(request, repeat=len(alike)), asked)
            exchange = _Exchange(self._context.run(self._loop.create_task, speaking))
            alike.append(exchange)
        exchange.waiting += 1
        try:
            # If this client leaves, the sampling goes on for its retry.
            _, answer = await asyncio.shield(exchange.task)
        finally:
            exchange.waiting -= 1
        exchange.is_seen = True
        return answer

    async def _speak(self, request: Request, asked: ModelRequest) -> tuple[Turn, Answer]:
        limit = self._settings.max_prompt_tokens
        seat = self._settings.roles[request.role]
        try:
            refuse_own_prompting(request.role, seat)
            if not seat.endpoint:
                await refuse_if_far_too_long(asked, self._chat, limit)
            turn = await self._record.hand_back(self._record.numbered(request))
        except PromptTooLong:
            self.policys_fault = PromptTooLong(
                f"The program's prompt for the {request.role} is over data.max_prompt_length={limit}. Raise that limit."
            )
            raise too_long(limit) from None
        except PromptRefused as error:
            raise Refusal(400, str(error), "invalid_prompt", "messages") from None
        except Exception as error:
            raise self._end(error) from None
        answer = answer_of(turn, asked)
        if MISSED_FORMAT in turn.notes:
            self.policys_fault = MissedFormat(turn)
        return turn, answer

    def _end(self, error: Exception) -> Refusal:
        """End the episode with an error that no program can mend, and return what the program is told."""
        if not (self.fatal or self._is_closed):
            self.fatal = error
            self._task.cancel()
        return _ended(error)

    def _note(self, topic: str, text: str) -> None:
        if topic not in self._noted:
            self._noted.add(topic)
            notice(text)


def _retried(alike: list[_Exchange], is_retry: bool) -> _Exchange | None:
    """Return the exchange that a request repeats. With None it asks for another sample, as a vote does.

    It is a retry if its client says so, or if the client of an equal request left before the answer came.
    """
    unseen = [exchange for exchange in alike if not exchange.is_seen]
    abandoned = [exchange for exchange in unseen if not exchange.waiting]
    candidates = [*abandoned, *unseen, *reversed(alike)] if is_retry else abandoned
    return next(iter(candidates), None)


def _ended(error: Exception | None = None) -> Refusal:
    reason = f" {error}" if isinstance(error, TooManyTurns) else ""
    return Refusal(400, f"The episode has ended.{reason}", "episode_ended")
