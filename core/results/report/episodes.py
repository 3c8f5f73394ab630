"""The episodes that a report shows: all of a short run's, and a sample of a long one's."""

import json
import random
from pathlib import Path
from typing import Any

from verl_arena.storage.run_folder import RunFolder
from verl_arena.utils.json_lines import scan_lines

MAX_FILES, MAX_EPISODES = 40, 1200
MAX_BYTES = 16 * 2**20
MAX_CHARACTERS = 20_000
"""Of one text. A longer one loses its middle, and says so."""


def sample_episodes(run: RunFolder) -> dict[str, Any]:
    files = sorted(run.episodes.glob("*_*.jsonl"), key=lambda path: path.stem.rpartition("_")[2])
    count = min(len(files), MAX_FILES)
    chosen = [files[round(n * (len(files) - 1) / max(1, count - 1))] for n in range(count)]
    episodes: list[dict[str, Any]] = []
    complete = count == len(files)
    for path in chosen:
        kept, total = _sample(path, MAX_EPISODES // count, MAX_BYTES // count)
        episodes += kept
        complete &= len(kept) == total
    return {"episodes": episodes, "sampled": not complete, "files": [count, len(files)]}


def _sample(path: Path, most: int, room: int) -> tuple[list[dict[str, Any]], int]:
    """At most so many of a log's episodes in so many bytes, but at least one; and how many the log has."""
    total = sum(1 for _ in scan_lines(path))
    wanted = set(random.Random(path.name).sample(range(total), min(most, total)))
    read = {index: _shortened(line.parse()) for index, line in enumerate(scan_lines(path)) if index in wanted}

    kept: list[int] = []
    for index in random.Random(path.name).sample(sorted(read), len(read)):
        room -= len(json.dumps(read[index]))
        if kept and room <= 0:
            break
        kept.append(index)
    split = path.stem.rpartition("_")[0]
    return [read[index] | {"split": split} for index in sorted(kept)], total


def _shortened(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _shortened(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_shortened, value))
    if isinstance(value, str) and len(value) > MAX_CHARACTERS:
        half = MAX_CHARACTERS // 2
        return f"{value[:half]}\n[{len(value) - 2 * half:,} characters are left out of this report]\n{value[-half:]}"
    return value
