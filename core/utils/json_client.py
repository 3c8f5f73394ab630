"""JSON over HTTP, with a time limit and bounded retries."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

import httpx

from verl_arena.errors import ArenaError
from verl_arena.utils.retry import PassingFault, retried

T = TypeVar("T")
CONNECTIONS = 64


class JsonClient:
    def __init__(self, url: str, key: str, timeout: float, api_key: str | None = None) -> None:
        """`key` is the setting that gave the URL. `timeout` is for one attempt, from connecting to the last byte."""
        if not url.startswith(("http://", "https://")):
            raise ArenaError(f"{key}: {url!r} is not a URL such as http://127.0.0.1:8000/v1.")
        self._timeout = timeout
        self._slots = asyncio.Semaphore(CONNECTIONS)
        self._client = httpx.AsyncClient(
            headers={"Authorization": f"Bearer {api_key}"} if api_key else {},
            timeout=httpx.Timeout(None, connect=10),
            limits=httpx.Limits(max_connections=CONNECTIONS),
        )

    async def request(self, url: str, read: Callable[[Any], T], body: dict[str, Any] | None = None) -> T:
        """POST a body, or GET, and `read` the reply. Time-outs, lost connections, 429 and 5xx are tried again."""
        method = "GET" if body is None else "POST"
        async with self._slots:
            try:
                response = await self._attempt(method, url, body)
            except PassingFault as fault:
                raise ArenaError(f"{method} {url} failed: {fault}") from None
        try:
            return read(response.raise_for_status().json())
        except (httpx.HTTPStatusError, ValueError, LookupError, TypeError, AttributeError):
            raise ArenaError(f"{method} {url} failed: {_describe(response)}") from None

    async def close(self) -> None:
        await self._client.aclose()

    @retried
    async def _attempt(self, method: str, url: str, body: dict[str, Any] | None) -> httpx.Response:
        try:
            response = await asyncio.wait_for(self._client.request(method, url, json=body), self._timeout)
        except asyncio.TimeoutError:
            raise PassingFault(f"no answer within {self._timeout:g} s") from None
        except httpx.TransportError as error:
            raise PassingFault(repr(error)) from None
        if response.status_code == 429 or response.status_code >= 500:
            raise PassingFault(_describe(response))
        return response


def _describe(response: httpx.Response) -> str:
    return f"status {response.status_code}, {response.text[:300]!r}"
