"""A client for Search-R1's `/retrieve` protocol, which its dense indexes are served by."""

import asyncio
import hashlib
import os
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from filelock import AsyncFileLock

from verl_arena.rollout_workers.retrieval.passages import Passage
from verl_arena.utils.time_limits import untimed

MOST_QUERIES = 128
"""In one request."""


class _Query(NamedTuple):
    text: str
    wanted: int
    passages: asyncio.Future[list[Passage]]


class RetrieverClient:
    """It batches queries, and a machine's clients take turns: faiss on a GPU can abort under concurrent searches."""

    def __init__(self, url: str, timeout: float = 30.0, key: str = "the retriever") -> None:
        from verl_arena.utils.json_client import JsonClient

        self._client = JsonClient(url, key, timeout)
        name = f"verl-arena-{os.getuid()}-{hashlib.sha256(url.encode()).hexdigest()[:16]}.lock"
        self._turn = AsyncFileLock(Path(tempfile.gettempdir(), name))
        self._waiting: list[_Query] = []
        self._sending: asyncio.Task[None] | None = None

    async def search(self, query: str, count: int = 3) -> list[Passage]:
        """Return the best passages for a query. A server that is down is waited for, and then given up on."""
        waiting = _Query(query, count, asyncio.get_running_loop().create_future())
        self._waiting.append(waiting)
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._send_all())
        with untimed():
            return await waiting.passages

    async def close(self) -> None:
        if self._sending:
            self._sending.cancel()
        await self._client.close()

    async def _send_all(self) -> None:
        while self._waiting:
            batch: list[_Query] = []
            try:
                async with self._turn:
                    batch, self._waiting = self._waiting[:MOST_QUERIES], self._waiting[MOST_QUERIES:]
                    await self._send(batch)
            except Exception as error:
                if not batch:
                    batch, self._waiting = self._waiting, []
                for query in batch:
                    if not query.passages.done():
                        query.passages.set_exception(error)

    async def _send(self, batch: list[_Query]) -> None:
        def read(reply: Any) -> None:
            for query, hits in zip(batch, reply["result"] or [[]] * len(batch), strict=True):
                passages = [_passage(hit.get("document", hit)) for hit in hits[: query.wanted]]
                if not query.passages.done():
                    query.passages.set_result(passages)

        most = max(query.wanted for query in batch)
        body = {"queries": [query.text for query in batch], "topk": most, "return_scores": True}
        await self._client.request("/retrieve", read, body)


def _passage(document: dict[str, Any]) -> Passage:
    id = str(document.get("id", ""))
    if "contents" in document:
        return Passage.from_contents(id, document["contents"])
    return Passage(id, document.get("title", ""), document["text"])
