"""A role that searches before it answers."""

from collections.abc import Awaitable, Callable
from typing import Any

from verl_arena import Role, Turn
from verl_arena.rollout_workers.retrieval import Passage

Retrieve = Callable[[str], Awaitable[list[Passage]]]
NOTHING_FOUND = "Nothing was found."


async def search_then_answer(role: Role, retrieve: Retrieve, prompt: str | None = None, /, **fields: Any) -> Turn:
    return await role.say(prompt, tools=[search_tool(retrieve)], **fields)


def search_tool(retrieve: Retrieve) -> Callable[[str], Awaitable[str]]:
    async def search(query: str) -> str:
        """Finds passages in the documents."""
        if not query:
            raise ValueError("the query is empty")
        return "\n".join(f"[{found.title}] {found.text}" for found in await retrieve(query)) or NOTHING_FOUND

    return search
