"""The episodes that a report shows: all of a short run's, and a sample of a long one's."""

import json
import random
from pathlib import Path
from typing import Any

from verl_arena.results.report.bands import spread
from verl_arena.storage.run_folder import RunFolder, step_in
from verl_arena.utils.json_lines import notice_damage, readable_rows, scan_lines

MAX_FILES, MAX_EPISODES = 40, 1200
MAX_BYTES = 16 * 2**20
MAX_CHARACTERS = 20_000
"""Of one text. A longer one loses its middle, and says so."""
MAX_GROUND_TRUTH = 1000


def sample_episodes(run: RunFolder) -> dict[str, Any]:
    files = sorted(run.episodes.glob("*_*.jsonl"), key=lambda path: (step_in(path), path.name))
    chosen = spread(files, MAX_FILES)
    count = len(chosen)
    episodes: list[dict[str, Any]] = []
    complete = count == len(files)
    for path in chosen:
        kept, total = _sample(path, MAX_EPISODES // count, MAX_BYTES // count)
        episodes += kept
        complete &= len(kept) == total
    _add_expected(run, episodes)
    return {"episodes": episodes, "sampled": not complete, "files": [count, len(files)]}


def _add_expected(run: RunFolder, episodes: list[dict[str, Any]]) -> None:
    """A log has a short ground truth. A long one, or any from release 0.1.0, is with the run's problems."""
    wanted = {episode["problem"]["id"] for episode in episodes}
    answers = {}
    for split in ("train", "val"):
        path = run.path / "problems" / f"{split}.jsonl"
        for row in readable_rows(path, "id") if path.is_file() else ():
            if row["id"] in wanted:
                answers[split, row["id"]] = row["answer"]
    for episode in episodes:
        answer = episode["problem"].pop("answer", answers.get((episode["split"], episode["problem"]["id"])))
        if answer is not None:
            text = answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)
            episode["expected"] = _shortened(text, MAX_GROUND_TRUTH)


def _sample(path: Path, most: int, room: int) -> tuple[list[dict[str, Any]], int]:
    """At most so many of a log's episodes in so many bytes, but at least one; and how many the log has."""
    total = sum(1 for _ in scan_lines(path, finished=True))
    wanted = set(random.Random(path.name).sample(range(total), min(most, total)))
    split = path.stem.rpartition("_")[0]
    read, damaged = {}, []
    for index, line in enumerate(scan_lines(path, finished=True)):
        if index in wanted or not line.content.endswith(b"\n"):
            if episode := line.row_with("turns"):
                read[index] = _shortened(episode) | {"id": f"{split}-{step_in(path)}-{line.number}", "split": split}
            else:
                damaged.append(line.number)
    notice_damage(path, damaged)

    kept: list[int] = []
    for index in random.Random(path.name).sample(sorted(read), len(read)):
        room -= len(json.dumps(read[index]))
        if kept and room <= 0:
            break
        kept.append(index)
    return [read[index] for index in sorted(kept)], total


def _shortened(value: Any, most: int = MAX_CHARACTERS) -> Any:
    if isinstance(value, dict):
        return {key: _shortened(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_shortened, value))
    if isinstance(value, str) and len(value) > most:
        half = most // 2
        return f"{value[:half]}\n[{len(value) - 2 * half:,} characters are left out of this report]\n{value[-half:]}"
    return value
