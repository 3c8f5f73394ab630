"""Holding the challenger to its number of searches, which fixes the mix of its tasks' depths from outside."""

import functools
from collections.abc import Awaitable, Callable

from verl_arena import Settings, Turn, fill
from verl_arena.recipes.scope.settings import Options

Search = Callable[[str], Awaitable[str]]


def searches_due(asked: int, options: Options, settings: Settings) -> int | None:
    """Return how many searches the challenger is held to, if it is."""
    if not options.challenger.held_to_searches:
        return None
    return min(asked, settings.roles["challenger"].max_calls) or None


def counted(search: Search, due: int, options: Options, leave_room: Callable[[str, str], str]) -> Search:
    """Return a tool for one turn. Each result's last line says how many searches remain, and any beyond are refused."""
    left = due

    @functools.wraps(search)
    async def search_and_count(query: str) -> str:
        nonlocal left
        if not left:
            raise ValueError(options.prompts.last_search)
        found = await search(query)
        left -= 1
        note = _note(left, options)
        return leave_room(found, note) + note

    return search_and_count


def retrieved(turn: Turn, options: Options) -> str:
    """Return what the challenger's searches found, without the notes."""
    results = [call.result for call in turn.calls if call.valid]
    for left in range(len(options.challenger.searches)):
        results = [result.removesuffix(_note(left, options)) for result in results]
    return "\n".join(results)


def _note(left: int, options: Options) -> str:
    text = fill(options.prompts.searches_left, {"count": str(left)}) if left else options.prompts.last_search
    return text and f"\n{text}"
