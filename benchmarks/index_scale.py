"""Time and memory of an index on generated passages: 100 words each, drawn by Zipf's law from 200,000.

python -m benchmarks.index_scale [E5_MODEL]
"""

import json
import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import psutil

from verl_arena.results.console import table
from verl_arena.rollout_workers.retrieval import DenseIndex, Index
from verl_arena.rollout_workers.retrieval.corpus import Corpus

SIZES, VOCABULARY = (100_000, 1_000_000), 200_000
MODEL = next(iter(sys.argv[1:]), None)
DENSE_SIZES = (300, 3_000)
WORDS = np.array([f"w{n:x}" for n in range(VOCABULARY)], dtype=object)
ODDS = np.cumsum(1 / np.arange(1, VOCABULARY + 1))


def texts(count: int, length: int, seed: int) -> list[str]:
    draws = np.random.default_rng(seed).random((count, length)) * ODDS[-1]
    return [" ".join(row) for row in WORDS[np.searchsorted(ODDS, draws)]]


def build(folder: Path) -> list[str]:
    started = time.perf_counter()
    index = Index.of(Corpus(str(folder / "corpus.jsonl")), folder / "index")
    if MODEL:
        DenseIndex(index, MODEL)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    return [f"{time.perf_counter() - started:.1f} s", f"{peak:.0f} MiB"]


def query(folder: Path) -> list[str]:
    """Mapped pages of the index are shared between processes, so the memory is that which has no file behind it."""

    def private() -> float:
        memory = psutil.Process().memory_info()
        return (memory.rss - memory.shared) / 2**20

    queries, seconds, before = texts(500, 6, seed=1), [], private()
    index = DenseIndex(Index(folder / "index"), MODEL) if MODEL else Index(folder / "index")
    for text in queries:
        started = time.perf_counter()
        index.search(text)
        seconds.append(time.perf_counter() - started)
    return [f"{1000 * median(seconds):.2f} ms", f"{private() - before:.0f} MiB"]


def main() -> None:
    rows = [["passages", "indexing", "its peak memory", "median query", "a searcher's own memory", "on disk"]]
    for size in DENSE_SIZES if MODEL else SIZES:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            with (folder / "corpus.jsonl").open("w") as file:
                for start in range(0, size, 10_000):
                    passages = enumerate(texts(min(size, 10_000), 100, seed=start + 2), start)
                    file.writelines(json.dumps({"id": n, "contents": f"t{n // 5}\n{t}"}) + "\n" for n, t in passages)
            with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
                cells = [*pool.apply(build, (folder,)), *pool.apply(query, (folder,))]
            disk = sum(path.stat().st_size for path in (folder / "index").rglob("*")) / 2**20
            rows.append([f"{size:,}", *cells, f"{disk:.0f} MiB"])
    print(table(rows))


if __name__ == "__main__":
    main()
