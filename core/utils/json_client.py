"""JSON over HTTP through the `openai` package's client, with a time limit and patience with a server that is down.

Importing the package takes a second, so import this module only where a client is made.
"""

import asyncio
import functools
import logging
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar

import httpx2
import openai

from verl_arena.errors import ArenaError, PromptRefused
from verl_arena.utils.outside import remember_in_url, route
from verl_arena.utils.retry import PassingFault, describe, raise_if_passing, retried
from verl_arena.utils.secrets import masked, remember

T = TypeVar("T")
CONNECTIONS = 64
_PROMPT_REFUSED = (400, 413, 422)

# At INFO, which Hydra turns on, it prints every request's URL with any key in it.
logging.getLogger("httpx2").setLevel(logging.WARNING)


class _OpenAI(openai.AsyncOpenAI):
    @property
    def default_headers(self) -> dict[str, Any]:
        """Leave out the organisation, the project and the custom headers that the OPENAI_* variables name."""
        return {"Content-Type": "application/json"}


class JsonClient:
    """A client of one server. It sends that server only the key that it is given, and nothing to any other."""

    def __init__(self, url: str, key: str, timeout: float, api_key: str | None = None) -> None:
        """`key` is the setting that gave the URL. `timeout` is for one attempt, from connecting to the last byte."""
        remember_in_url(url)
        remember(api_key)
        if not url.startswith(("http://", "https://")):
            raise ArenaError(f"{key}: {masked(url)!r} is not a URL such as http://127.0.0.1:8000/v1.")
        self._url = url
        self._timeout = timeout
        self._slots = asyncio.Semaphore(CONNECTIONS)
        self._headers = {"Authorization": f"Bearer {api_key}" if api_key else openai.omit}
        http = httpx2.AsyncClient(
            # A proxy that the environment names would read plain HTTP. Of HTTPS it carries only the encrypted bytes.
            trust_env=url.startswith("https://"),
            follow_redirects=False,
            timeout=httpx2.Timeout(None, connect=10),
            limits=httpx2.Limits(max_connections=CONNECTIONS),
        )
        # Without a key of some kind, the package would take OPENAI_API_KEY.
        self._client = _OpenAI(api_key="unused", base_url=url, max_retries=0, http_client=http)

    async def request(self, path: str, read: Callable[[Any], T], body: dict[str, Any] | None = None) -> T:
        """POST a body, or GET, and `read` the reply. Time-outs, lost connections, 429 and 5xx are waited out."""
        url = route(self._url, path)
        async with self._slots:
            reply = await retried(url)(self._json)(url, body)
        try:
            return read(reply)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise ArenaError(masked(f"{url} gave a reply of an unknown form: {masked(str(reply)):.300}")) from None

    async def events(self, path: str, body: dict[str, Any]) -> AsyncIterator[Any]:
        """POST a body, and yield the server-sent events of the reply. Only its start is tried again."""
        url = route(self._url, path)
        streaming = {"cast_to": object, "stream": True, "stream_cls": openai.AsyncStream[object]}
        async with self._slots, await retried(url)(self._send)(url, body, **streaming) as stream:
            try:
                async for event in stream:
                    yield event
            except (openai.APIError, httpx2.HTTPError, ValueError) as error:
                raise ArenaError(masked(f"The stream from {url} broke off: {error!r}")) from None

    async def close(self) -> None:
        await self._client.close()

    async def _json(self, url: str, body: dict[str, Any] | None) -> Any:
        response = await self._send(url, body, cast_to=httpx2.Response)
        try:
            reply = response.json()
        except ValueError:
            # A gateway's page of apology looks like this, and so does a reply that was cut short.
            raise PassingFault(f"no JSON, but {describe(response)}") from None
        if isinstance(reply, dict) and reply.get("error") and "choices" not in reply:
            # Some gateways pass on their provider's fault under the status 200.
            raise PassingFault(describe(response))
        return reply

    async def _send(self, url: str, body: dict[str, Any] | None, **reply_form: Any) -> Any:
        """Make one attempt, and sort its fault by whether another attempt or another prompt may succeed."""
        send = self._client.get if body is None else functools.partial(self._client.post, body=body)
        sending = send(url, options={"headers": self._headers}, **reply_form)
        try:
            return await asyncio.wait_for(sending, self._timeout)
        except asyncio.TimeoutError:
            raise PassingFault(f"no answer within {self._timeout:g} s") from None
        except openai.APIConnectionError as error:
            raise PassingFault(repr(error.__cause__)) from None
        except openai.APIStatusError as error:
            raise_if_passing(error.response)
            kind = PromptRefused if error.status_code in _PROMPT_REFUSED else ArenaError
            raise kind(masked(f"The request to {url} failed: {describe(error.response)}")) from None
