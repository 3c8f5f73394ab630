"""A workflow's way to the gateway. Nothing is imported or started until one asks for `team.base_url`."""

import asyncio
import threading
from types import TracebackType
from typing import TYPE_CHECKING

from verl_arena.errors import ArenaError, EpisodeError
from verl_arena.rollout.record import Record
from verl_arena.rollout.team import Address
from verl_arena.settings.run import Settings
from verl_arena.text.chat import Chat
from verl_arena.types.problem import Problem
from verl_arena.utils.threads import in_thread

if TYPE_CHECKING:
    from verl_arena.rollout.gateway.server import Server
    from verl_arena.rollout.gateway.session import Session


class Gateway:
    """What the episodes of one process share."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        """A workflow may ask for its address from any thread."""
        self.noted: set[str] = set()
        self.blocked_by: Exception | None = None
        """Set once a workflow has blocked the event loop, so that the episodes behind it do not each do the same."""
        self._server: Server | None = None

    @property
    def server(self) -> "Server":
        from verl_arena.rollout.gateway.server import Server

        self._server = self._server or Server()
        return self._server

    async def close(self) -> None:
        server, self._server = self._server, None
        if server:
            await in_thread(server.stop)


class Access:
    """The gateway for one run of a workflow, as a context that is entered in the workflow's task.

    On leaving, the key stops working, and an error that a request has met takes the place of the program's own.
    """

    def __init__(self, gateway: Gateway, settings: Settings, problem: Problem, record: Record, chat: Chat) -> None:
        self.counts: dict[str, int] = {}
        """What went wrong with the program's requests. It is filled on leaving."""
        self._gateway = gateway
        self._settings, self._problem, self._record, self._chat = settings, problem, record, chat
        self._task = asyncio.current_task()
        self._opened: tuple[Server, Session, str, Address] | None = None

    def address(self) -> Address:
        from verl_arena.rollout.gateway.session import Session

        gateway = self._gateway
        with gateway.lock:
            if gateway.blocked_by:
                raise gateway.blocked_by
            if self._task is None:
                raise EpisodeError("The workflow has returned, so its gateway is closed.", "a late use of the gateway")
            if not self._opened:
                server = gateway.server
                session = Session(self._settings, self._problem, self._record, self._chat, self._task, gateway.noted)
                episode, key = server.add(session)
                self._opened = server, session, episode, Address(server.url_of(episode), key)
            return self._opened[-1]

    def __enter__(self) -> "Access":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        with self._gateway.lock:
            task, opened, self._task, self._opened = self._task, self._opened, None, None
        if not opened:
            return
        from verl_arena.rollout.gateway.session import BlockingClient

        server, session, episode, _ = opened
        server.remove(episode)
        counts = {"unseen_turns": session.close(), "refused_requests": session.refusals}
        self.counts = {name: count for name, count in counts.items() if count}
        if isinstance(session.fatal, BlockingClient):
            self._gateway.blocked_by = session.fatal
        elif session.fatal and hasattr(task, "uncancel"):
            task.uncancel()  # type: ignore[union-attr]
        if session.fatal:
            raise session.fatal from None
        stops_the_run = isinstance(error, ArenaError) and not isinstance(error, EpisodeError)
        if isinstance(error, Exception) and session.policys_fault and not stops_the_run:
            raise session.policys_fault from error
