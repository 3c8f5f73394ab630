"""Rolling out validation episodes for the subcommands, which outlive those that fail."""

import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from verl_arena.arena import Arena
from verl_arena.results.failures import Failures
from verl_arena.tools.targets import with_progress
from verl_arena.types.episode import Episode
from verl_arena.types.match import Match
from verl_arena.types.problem import Problem
from verl_arena.utils.json_lines import append_line
from verl_arena.utils.notices import notice

Seatings = Sequence[Mapping[str, str]]


class Rollouts:
    """An arena on a fixed set of problems."""

    def __init__(self, arena: Arena, problems: Sequence[Problem], samples: int) -> None:
        self.arena = arena
        self.problems = problems
        self.samples = samples
        self.failures: list[dict[str, Any]] = []
        """For each episode that has failed: its problem, its sample, and the failure's kind and message."""
        self._failures = Failures(arena.settings.arena.max_failed_share, notice)
        self._log: Path | None = None

    async def run(
        self,
        seatings: Seatings,
        matches: Sequence[Match | None] = (None,),
        muted: Collection[str] = (),
        arena: Arena | None = None,
        samples: int | None = None,
    ) -> list[Episode]:
        """Return every problem's episodes in order, failed ones included. Raise if too many have failed.

        `arena` and `samples` replace the usual ones.
        """
        groups = [
            (arena or self.arena).validate(problem, samples or self.samples, seating, muted, match)
            for seating in seatings
            for match in matches
            for problem in self.problems
        ]
        episodes = await with_progress(groups)
        self.screen(episodes)
        return episodes

    def screen(self, episodes: Sequence[Episode]) -> list[Episode]:
        """Log the failed episodes, and return the others. Raise if too many have failed."""
        for episode in episodes:
            if episode.failure:
                failure = {"problem": episode.problem.id, "sample": episode.sample, **asdict(episode.failure)}
                self.failures.append(failure)
                # The log is a new file, since there may be no run folder, or one that cannot be written.
                self._log = self._log or Path(tempfile.mkdtemp(prefix="verl-arena-")) / "failures.jsonl"
                append_line(self._log, failure)
        return self._failures.screen(episodes, str(self._log))
