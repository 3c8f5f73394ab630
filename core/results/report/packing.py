"""The episodes that a single file holds: all of them if they fit, and else whole groups from some of the logs.

A log goes into the page as it is on disk, compressed. A line that is left out stays as an empty line, so an episode's
id, which ends in its line number, is the same in every report of the run and in `verl-arena view`.
"""

import base64
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from verl_arena.results.report.problems import problems_beyond_logs
from verl_arena.results.report.sampling import logs_within
from verl_arena.storage.run_folder import Log, RunFolder
from verl_arena.utils.json_lines import Line, compressed, notice_damage, scan_lines, text_size
from verl_arena.utils.seeds import derive_seed

MAX_BYTES = 12 * 2**20
"""Of the compressed logs. In base64 they take 16 MiB of the page."""
MAX_TEXT_BYTES = 2**28
"""Of the logs that are read, before compression."""
MAX_SAMPLED_LOGS = 50
"""Of each split, when the run does not fit."""


def all_logs(run: RunFolder) -> list[Log]:
    """Return the logs of episodes and of failures, oldest first."""
    return sorted([*run.episode_logs(), *run.failure_logs()], key=lambda log: (log.step, log.split, log.of_failures))


def describe(log: Log) -> dict[str, Any]:
    return {"id": log.id, "split": log.split, "step": log.step}


def pack_episodes(run: RunFolder) -> dict[str, Any]:
    """Return the page's `logs` and `problems`, and how much of the run they are."""
    logs = all_logs(run)
    packs = _whole(logs) or _sampled(logs)
    held = [(pack.log.split, problem) for pack in packs for problem in pack.problems]
    is_sample = len(packs) < len(logs) or any(pack.held < pack.total for pack in packs)
    sample = {"episodes": sum(pack.held for pack in packs), "logs": len(packs), "of": len(logs)}
    return {
        "logs": [describe(pack.log) | {"gzip": base64.b64encode(pack.content).decode()} for pack in packs],
        "problems": problems_beyond_logs(run, held),
        "sample": sample if is_sample else None,
    }


class _Pack:
    """One log, compressed into at most `room` bytes."""

    def __init__(self, log: Log, room: int) -> None:
        self.log = log
        groups = defaultdict[str, list[Line]](list)
        problems = {}
        for line, problem in _lines(log):
            groups[problem["id"]].append(line)
            problems[problem["id"]] = problem
        # By hash, so that every validation keeps the same problems, and a smaller room keeps a part of the same.
        kept = [(name, line) for name in sorted(groups, key=derive_seed) for line in groups[name]]
        self.total = len(kept)
        self.content = _compress([line for _, line in kept])
        while kept and len(self.content) > room:
            kept = _whole_groups(kept, min(len(kept) - 1, int(0.95 * len(kept) * room / len(self.content))))
            self.content = _compress([line for _, line in kept])
        self.held = len(kept)
        self.problems = [problems[name] for name in dict.fromkeys(name for name, _ in kept)]


def _whole(logs: Sequence[Log]) -> list[_Pack]:
    """Pack every episode, or return nothing if they do not fit."""
    stored = sum(log.path.stat().st_size for log in logs if log.path.suffix == ".gz")
    if stored > MAX_BYTES or sum(text_size(log.path) for log in logs) > MAX_TEXT_BYTES:
        return []
    packs, room = [], MAX_BYTES
    for log in logs:
        packs.append(pack := _Pack(log, room))
        room -= len(pack.content)
        if pack.held < pack.total:
            return []
    return packs


def _sampled(logs: Sequence[Log]) -> list[_Pack]:
    by_kind = defaultdict(list)
    for log in logs:
        by_kind[log.split, log.of_failures].append(log)
    chosen = [log for own in by_kind.values() for log in logs_within(own, MAX_SAMPLED_LOGS, MAX_TEXT_BYTES // 2)]
    packs, room = {}, MAX_BYTES
    # The small ones first, since what they leave of their share goes to the others.
    for done, log in enumerate(sorted(chosen, key=lambda log: text_size(log.path))):
        packs[log] = _Pack(log, room // (len(chosen) - done))
        room -= len(packs[log].content)
    return [packs[log] for log in logs if log in packs]


def _lines(log: Log) -> Iterator[tuple[Line, dict[str, Any]]]:
    """Yield each readable line with its problem."""
    damaged = []
    for line in scan_lines(log.path, finished=True):
        if episode := line.row_with("turns"):
            yield line, episode["problem"]
        else:
            damaged.append(line.number)
    notice_damage(log.path, damaged)


def _whole_groups(lines: list[tuple[str, Line]], most: int) -> list[tuple[str, Line]]:
    """Keep the first lines, without those of a group that would be cut. A group that is alone is cut."""
    cut_group = lines[most][0]
    return [(name, line) for name, line in lines[:most] if name != cut_group] or lines[:most]


def _compress(lines: Sequence[Line]) -> bytes:
    by_number = {line.number: line.content.rstrip() for line in lines}
    return compressed(b"".join(by_number.get(n, b"") + b"\n" for n in range(1, max(by_number, default=0) + 1)))
