"""Leaving out the episodes that failed, and telling the user about them."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence

from verl_arena.errors import ArenaError
from verl_arena.results.console import printable
from verl_arena.results.metrics import finished
from verl_arena.types.episode import Episode
from verl_arena.utils.secrets import masked

_LONGEST_GIST = 200


class Failures:
    """The failures of one run or command. Each kind is announced once, through `say`."""

    def __init__(self, max_share: float, say: Callable[[str], None]) -> None:
        self._max_share = max_share
        self._say = say
        self._announced: set[str] = set()

    def screen(self, episodes: Sequence[Episode], where: str) -> list[Episode]:
        """Return the episodes that did not fail, or raise if too many did. `where` names the file of tracebacks."""
        by_kind = defaultdict(list)
        for episode in episodes:
            if failure := episode.failure:
                by_kind[failure.kind].append(masked(failure.message))

        for kind, messages in by_kind.items():
            if kind not in self._announced:
                self._announced.add(kind)
                self._say(
                    f"left out {len(messages)} of {len(episodes)} episodes for {printable(masked(kind))}: "
                    f"{_gist(messages[0])} (tracebacks in {where})"
                )

        kept = finished(episodes)
        failed = len(episodes) - len(kept)
        if failed and failed / len(episodes) > self._max_share:
            commonest = max(by_kind.values(), key=len)
            raise ArenaError(
                f"{failed} of {len(episodes)} episodes failed, which is more than "
                f"arena.max_failed_share={self._max_share:g} allows. All tracebacks are in {where}. The most common "
                f"failure, in {len(commonest)} of them:\n{commonest[0]}"
            )
        return kept


def _gist(message: str) -> str:
    """Return the line that says what went wrong: the exception after a traceback's frames, or else the first line."""
    after_frames = re.sub(r'\A.*\n  File "[^\n]*', "", message, flags=re.DOTALL)
    line = re.search(r"^\S.*", after_frames, re.MULTILINE)
    return printable(line[0] if line else message)[:_LONGEST_GIST]
