"""The gateway's server: one port on loopback, on a thread of its own, with an address and a key for each episode."""

import asyncio
import os
import resource
import secrets
import socket
import threading

import uvicorn
from fastapi import Request

from verl_arena.rollout.gateway.app import Backend, openai_app, require_key

MAX_REQUEST_BYTES = 8 * 2**20
_HOST = "127.0.0.1"
_BACKLOG = 4096
_OPEN_FILES = 65_536


class Server:
    """It listens from the moment that it is made. Its thread tells a client why, if the episodes' loop is blocked."""

    def __init__(self) -> None:
        _allow_many_connections()
        _bypass_proxies()
        self._episodes: dict[str, tuple[str, Backend]] = {}
        listener = socket.create_server((_HOST, 0), backlog=_BACKLOG)
        self._port = listener.getsockname()[1]
        config = uvicorn.Config(
            openai_app(self._admit, MAX_REQUEST_BYTES, prefix="/{episode}"),
            backlog=_BACKLOG,
            # No idle connection outlives its episode, and none is closed just as its client sends on it.
            headers=[("connection", "close")],
            lifespan="off",
            log_config=None,
            log_level="error",
            timeout_graceful_shutdown=1,
            ws="none",
        )
        self._server = uvicorn.Server(config)
        serving = self._server.serve([listener])
        self._thread = threading.Thread(target=asyncio.run, args=(serving,), name="gateway", daemon=True)
        self._thread.start()

    def add(self, backend: Backend) -> tuple[str, str]:
        """Serve an episode. Return its name and its key."""
        episode, key = secrets.token_hex(8), f"arena-{secrets.token_urlsafe(24)}"
        self._episodes[episode] = key, backend
        return episode, key

    def remove(self, episode: str) -> None:
        del self._episodes[episode]

    def url_of(self, episode: str) -> str:
        return f"http://{_HOST}:{self._port}/{episode}/v1"

    def stop(self) -> None:
        self._server.should_exit = True
        self._thread.join()

    def _admit(self, request: Request) -> Backend:
        key, backend = self._episodes.get(request.path_params["episode"], (None, None))
        require_key(request, key)
        assert backend
        return backend


def _allow_many_connections() -> None:
    """Each episode that waits has a socket, or two, and the usual limit is 1,024 files."""
    limit, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limit, min(most, _OPEN_FILES)), most))


def _bypass_proxies() -> None:
    """A client would otherwise send its prompts and its key to the proxy that the environment names."""
    if any(name.lower() in ("http_proxy", "all_proxy") for name in os.environ):
        listed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
        if listed != "*" and _HOST not in listed.split(","):
            os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join(filter(None, [listed, _HOST]))
