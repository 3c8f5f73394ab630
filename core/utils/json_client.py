"""JSON over HTTP, with a time limit, and patience with a server that is down."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar

import httpx

from verl_arena.errors import ArenaError
from verl_arena.utils.retry import PassingFault, describe, raise_if_passing, retried
from verl_arena.utils.secrets import masked, remember

T = TypeVar("T")
CONNECTIONS = 64


class Refused(ArenaError):
    """The server will not take this request, however often it is asked."""

    def __init__(self, request: str, response: httpx.Response) -> None:
        super().__init__(masked(f"{request} failed: {describe(response)}"))
        self.status = response.status_code
        self.reply = response.text

    def __reduce__(self) -> Any:
        return ArenaError, self.args


class JsonClient:
    def __init__(self, url: str, key: str, timeout: float, api_key: str | None = None) -> None:
        """`key` is the setting that gave the URL. `timeout` is for one attempt, from connecting to the last byte."""
        if not url.startswith(("http://", "https://")):
            raise ArenaError(f"{key}: {masked(url)!r} is not a URL such as http://127.0.0.1:8000/v1.")
        remember(api_key)
        self._timeout = timeout
        self._slots = asyncio.Semaphore(CONNECTIONS)
        self._client = httpx.AsyncClient(
            headers={"Authorization": f"Bearer {api_key}"} if api_key else {},
            timeout=httpx.Timeout(None, connect=10),
            limits=httpx.Limits(max_connections=CONNECTIONS),
        )

    async def request(self, url: str, read: Callable[[Any], T], body: dict[str, Any] | None = None) -> T:
        """POST a body, or GET, and `read` the reply. Time-outs, lost connections, 429, 5xx and web pages pass."""
        async with self._slots:
            response = await retried(url)(self._attempt)(url, body)
        try:
            return read(response.json())
        except (ValueError, LookupError, TypeError, AttributeError):
            raise Refused(f"{response.request.method} {url}", response) from None

    async def events(self, url: str, body: dict[str, Any]) -> AsyncIterator[Any]:
        """POST a body, and yield the server-sent events of the reply. Only its start is tried again."""
        async with self._slots:
            response = await retried(url)(self._attempt)(url, body, stream=True)
            try:
                async for line in response.aiter_lines():
                    if line.startswith("data:") and line[5:].strip() != "[DONE]":
                        yield json.loads(line[5:])
            except (httpx.HTTPError, ValueError) as error:
                raise ArenaError(masked(f"POST {url} broke off: {error!r}")) from None
            finally:
                await response.aclose()

    async def close(self) -> None:
        await self._client.aclose()

    async def _attempt(self, url: str, body: dict[str, Any] | None, stream: bool = False) -> httpx.Response:
        request = self._client.build_request("GET" if body is None else "POST", url, json=body)
        try:
            response = await asyncio.wait_for(self._client.send(request, stream=stream), self._timeout)
            if stream and response.is_success:
                return response
            await response.aread()
        except asyncio.TimeoutError:
            raise PassingFault(f"no answer within {self._timeout:g} s") from None
        except (httpx.TransportError, httpx.DecodingError) as error:
            raise PassingFault(repr(error)) from None
        raise_if_passing(response)
        if not response.is_success:
            raise Refused(f"{request.method} {url}", response)
        try:
            reply = response.json()
        except ValueError:
            # As a gateway's page of apology, or a reply that was cut short.
            raise PassingFault(f"no JSON, but {describe(response)}") from None
        if isinstance(reply, dict) and reply.get("error") and "choices" not in reply:
            # Some gateways pass on their provider's fault under the status 200.
            raise PassingFault(describe(response))
        return response
