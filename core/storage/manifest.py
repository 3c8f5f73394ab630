"""A checkpoint's manifest: what it was trained on, and every file that resuming from it needs."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from verl_arena.errors import ArenaError
from verl_arena.utils.files import flush_to_disk, written_aside

FORMAT = 4
"""The newest that can be read.

2 adds `bases` and fully fine-tuned policies, and 3 adds `tokens` and the lists of files. 4 stores the episodes that
were rolled out ahead as lines of the episode log, and adds `drawn` and `baselines`.
"""
MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Manifest:
    """It is written last into a checkpoint."""

    step: int
    base: str
    data: str
    """A fingerprint of the training problems."""
    updates: dict[str, int]
    """By policy: how far it is along its learning-rate schedule."""
    format: int = FORMAT
    bases: dict[str, str] = field(default_factory=dict)
    """By policy: its model, where that is not `base`."""
    tokens: int | None = None
    """How much of `arena.token_budget` the run had spent."""
    files: dict[str, int] = field(default_factory=dict)
    """The size in bytes of each other file, by its path in the checkpoint."""
    snapshots: dict[str, int] = field(default_factory=dict)
    """The size in bytes of each file of the league's snapshots, by its path in the run folder."""
    drawn: int | None = None
    """With dynamic sampling: how many problems the run had drawn."""
    baselines: dict[str, dict[str, float]] = field(default_factory=dict)
    """The roles' moving baselines, by data source."""

    def base_of(self, policy: str) -> str:
        return self.bases.get(policy, self.base)

    def write(self, checkpoint: Path) -> None:
        with written_aside(checkpoint / MANIFEST) as aside:
            aside.write_text(json.dumps(asdict(self), indent=2) + "\n", encoding="utf-8")
            flush_to_disk(aside)

    @classmethod
    def read(cls, checkpoint: Path) -> "Manifest":
        path = checkpoint / MANIFEST
        try:
            fields = json.loads(path.read_bytes())
            if fields["format"] > FORMAT:
                raise ArenaError(f"{checkpoint} has format {fields['format']}, from a newer verl-arena. Upgrade.")
            return cls(**fields)
        except OSError as error:
            raise ArenaError(f"{checkpoint} is not a complete verl-arena checkpoint: {error}") from None
        except (ValueError, KeyError, TypeError) as error:
            raise ArenaError(f"{path} is cut short or damaged ({error})") from None


def sizes_in(folders: Iterable[Path], root: Path) -> dict[str, int]:
    """Return the size of each file in these folders, by its path from `root`."""
    files = (path for folder in folders for path in sorted(folder.rglob("*")) if path.is_file())
    return {path.relative_to(root).as_posix(): path.stat().st_size for path in files}


def size_faults(root: Path, sizes: Mapping[str, int]) -> Iterator[tuple[Path, str]]:
    """Yield each of these files that is missing or has another size, with what is wrong with it."""
    for name, written in sizes.items():
        path = root / name
        if not path.is_file():
            yield path, "is missing"
            continue
        size = path.stat().st_size
        # A config may have been edited, as to name a base that has moved. One that is cut does not parse.
        if size != written and not (path.suffix == ".json" and is_json(path)):
            verdict = "is cut short" if size < written else "has changed"
            yield path, f"{verdict}: it has {size:,} bytes, and had {written:,}"


def is_json(path: Path) -> bool:
    try:
        json.loads(path.read_bytes())
    except ValueError:
        return False
    return True
