"""A client for Search-R1's `/retrieve` protocol, which its dense indexes are served by."""

from typing import Any

from verl_arena.rollout_workers.retrieval.passages import Passage


class RetrieverClient:
    def __init__(self, url: str, timeout: float = 30.0, key: str = "the retriever") -> None:
        from verl_arena.utils.json_client import JsonClient

        self._client = JsonClient(url, key, timeout)

    async def search(self, query: str, count: int = 3) -> list[Passage]:
        """Return the best passages for a query. A server that is down is waited for, and then given up on."""

        def read(reply: Any) -> list[Passage]:
            hits = reply["result"][0] if reply["result"] else []
            return [_passage(hit.get("document", hit)) for hit in hits[:count]]

        body = {"queries": [query], "topk": count, "return_scores": True}
        return await self._client.request("/retrieve", read, body)

    async def close(self) -> None:
        await self._client.close()


def _passage(document: dict[str, Any]) -> Passage:
    id = str(document.get("id", ""))
    if "contents" in document:
        return Passage.from_contents(id, document["contents"])
    return Passage(id, document.get("title", ""), document["text"])
