"""Run `make demo` on four seeds, and keep what each gained in benchmarks/results/demo.json.

python -m benchmarks.studies.demo
"""

import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.studies.record import RESULTS, machine, write_result
from verl_arena import read_lines
from verl_arena.results.intervals import paired_difference
from verl_arena.results.metrics import means
from verl_arena.storage.run_folder import RunFolder

DEMO = ("+recipe=agon", "hardware=cpu", "scale=quick", "trainer.resume_mode=disable")
SEEDS = (42, 1, 2, 3)
"""The first is the default."""
RUNS = Path("runs/studies/demo")

Episodes = Sequence[Mapping[str, Any]]


def gain_of(before: Episodes, after: Episodes) -> dict[str, Any]:
    """Of two validations in the same order. All that was gained where no answer was marked before counts as format."""
    by_problem = defaultdict(list)
    by_format = 0
    for old, new in zip(before, after, strict=True):
        change = new["correct"] - old["correct"]
        by_problem[old["problem"]["id"]].append(change)
        by_format += 0 if old["details"]["format"] else change
    return {
        "before": fmean(episode["correct"] for episode in before),
        "after": fmean(episode["correct"] for episode in after),
        "gain": asdict(paired_difference([fmean(changes) for changes in by_problem.values()])),
        "format": by_format / len(before),
    }


def measure(seed: int) -> dict[str, Any]:
    run = RunFolder(RUNS / f"seed-{seed}")
    overrides = [*DEMO, f"arena.seed={seed}", f"trainer.default_local_dir={run.path}"]
    started = time.monotonic()
    subprocess.run([sys.executable, "-m", "verl.trainer.main_ppo", *overrides], check=True)
    seconds = round(time.monotonic() - started)
    before, after = (read_lines(log.path) for log in run.episode_logs("val"))
    rows = run.read_metrics()
    # Each policy has had both seats in the last two steps.
    last = means(rows[-2:])
    entropy = min(last[f"policy/{policy}/entropy"] for policy in "ab")
    seatings = [rows[-1][f"val/seating/{seating}/acc"] for seating in ("a-b", "b-a")]
    return gain_of(before, after) | {"seatings": seatings, "entropy": entropy, "seconds": seconds}


if __name__ == "__main__":
    write_result({"seeds": {seed: measure(seed) for seed in SEEDS}, "machine": machine()}, RESULTS / "demo.json")
