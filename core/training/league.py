"""Past selves to play against: taking snapshots, and drawing each problem's opponent."""

import json
import random
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean

from verl_arena.errors import ArenaError, explained
from verl_arena.results.payoffs import margin, result_of
from verl_arena.settings.game import SELF, SNAPSHOTS, LeagueSettings
from verl_arena.settings.run import Settings
from verl_arena.storage.run_folder import LEAGUE_STATE, RunFolder
from verl_arena.types.episode import Episode
from verl_arena.types.match import Match, snapshot_label
from verl_arena.utils.files import flush_to_disk, written_aside
from verl_arena.utils.seeds import derive_seed

_MEMORY = 0.9
"""The share of a result that is left after a step, since the policies move on."""


class League:
    """It holds two numbers for each snapshot. The weights stay on disk."""

    def __init__(self, options: LeagueSettings, settings: Settings, run: RunFolder) -> None:
        self._options = options
        self._settings = settings
        self._run = run
        self._records: dict[int, tuple[float, float]] = {}
        """By a snapshot's step: the groups that it has lately won, and those that it has played."""

    def is_due(self, step: int) -> bool:
        """The first snapshot is of the policies as they are when the league begins."""
        every = self._options.every
        return bool(every and step not in self._records and (step % every == 0 or not self._records))

    def add(self, step: int, write: Callable[[str, Path], None]) -> None:
        """`write` puts a policy's weights into a folder."""
        folder = self._run.snapshot(step)
        with explained(f"Could not write {folder}", OSError), written_aside(folder, merge=True) as aside:
            for policy in self._settings.policies:
                write(policy, aside / policy)
            for path in aside.rglob("*"):
                flush_to_disk(path)
        self._records[step] = (0.0, 0.0)

    def draw(self, step: int, problems: int, batch: int = 0) -> list[Match | None]:
        """For each problem. None is self-play. A step's later `batch` has other matches among the same snapshots."""
        rng = random.Random(derive_seed(self._settings.arena.seed, "league", step))
        weights = self._options.opponents
        snapshots = self._draw_snapshots(rng) if weights.get(SNAPSHOTS) else []
        if batch:
            rng.seed(derive_seed(self._settings.arena.seed, "league", step, batch))
        matches: list[Match | None] = []
        for kind in rng.choices(list(weights), list(weights.values()), k=problems):
            opponent = snapshot_label(rng.choice(snapshots)) if kind == SNAPSHOTS else kind
            matches.append(None if kind == SELF else Match(rng.choice(self._settings.learning_roles), opponent))
        return matches

    def needed(self, matches: Iterable[Match | None], policy: str) -> dict[str, Path]:
        """The policy's snapshots that these matches may seat, each by its name in the samplers."""
        steps = {match.snapshot for match in matches if match and match.snapshot is not None}
        return {snapshot_label(step, policy): self._run.snapshot(step) / policy for step in sorted(steps)}

    def learn(self, episodes: Sequence[Episode]) -> None:
        """A group is won on its total, since a seat that wins most games may still lose more than it wins."""
        margins = defaultdict(list)
        for episode in episodes:
            if episode.match and episode.match.snapshot is not None:
                margins[episode.match.snapshot, episode.problem.id].append(margin(episode.outcomes, episode.match.role))
        self._records = {step: (_MEMORY * won, _MEMORY * played) for step, (won, played) in self._records.items()}
        for (step, _), own in margins.items():
            won, played = self._records[step]
            self._records[step] = (won + result_of(-fmean(own)), played + 1)

    def folders(self) -> list[Path]:
        """Return the folder of each snapshot that may be drawn."""
        return [self._run.snapshot(step) for step in self._records]

    def save(self, checkpoint: Path) -> None:
        (checkpoint / LEAGUE_STATE).write_text(json.dumps(self._records))

    def load(self, checkpoint: Path) -> None:
        """A checkpoint of another run brings that run's snapshots along."""
        if not (checkpoint / LEAGUE_STATE).exists():
            return
        stored: Mapping[str, list[float]] = json.loads((checkpoint / LEAGUE_STATE).read_text())
        self._records = {int(step): (won, played) for step, (won, played) in stored.items()}
        for step in self._records:
            source = RunFolder(checkpoint.parent).snapshot(step)
            if not source.is_dir():
                raise ArenaError(f"The league of {checkpoint} needs {source}, which is missing.")
            if not self._run.snapshot(step).exists():
                with written_aside(self._run.snapshot(step)) as aside:
                    shutil.copytree(source, aside)

    def _draw_snapshots(self, rng: random.Random) -> list[int]:
        steps = list(self._records)
        if self._options.draw == "latest":
            return steps[-1:]
        # With one game won and one lost in advance, a snapshot that has not been met for long is tried again.
        hardness = [((won + 1) / (played + 2)) ** 2 for won, played in self._records.values()]
        return rng.choices(steps, hardness if self._options.draw == "hard" else None, k=self._settings.snapshots_a_step)
