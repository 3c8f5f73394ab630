"""Run `+recipe=kuhn` on three seeds, and measure a league's memory. The figures go to benchmarks/results.

python -m benchmarks.kuhn seeds
python -m benchmarks.kuhn memory
"""

import argparse
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from benchmarks.studies.record import RESULTS, machine, write_result
from verl_arena.storage.run_folder import RunFolder

RUNS = Path("runs/studies/kuhn")
SIZES = (5, 50)
"""Of the league."""
_LEAGUE = (
    "arena.league.every=1",
    "arena.league.opponents={self:0,snapshots:1}",
    "actor_rollout_ref.rollout.n=2",
    "arena.data.held_out=0",
    "trainer.save_freq=-1",
    f"trainer.total_training_steps={max(SIZES) + 2}",
)


def start(run: RunFolder, *overrides: str) -> subprocess.Popen[bytes]:
    usual = ["+recipe=kuhn", "hardware=cpu", "trainer.resume_mode=disable", f"trainer.default_local_dir={run.path}"]
    return subprocess.Popen([sys.executable, "-m", "verl.trainer.main_ppo", *usual, *overrides])


def train(seed: int) -> dict[str, Any]:
    run, started = RunFolder(RUNS / f"seed-{seed}"), time.monotonic()
    if status := start(run, f"arena.seed={seed}").wait():
        sys.exit(status)
    curve = {row["step"]: row["val/exploitability"] for row in run.read_metrics() if "val/exploitability" in row}
    return {"exploitability": curve, "seconds": round(time.monotonic() - started)}


def memory() -> dict[int, float]:
    """MiB that all of the run's processes hold: the median while the league has within one of each size."""
    run = RunFolder(RUNS / "memory")
    process = start(run, *_LEAGUE)
    seen: dict[int, list[float]] = {size: [] for size in SIZES}
    while process.poll() is None:
        snapshots = len(list(run.league.glob("step_*")))
        for size in (size for size in SIZES if abs(size - snapshots) <= 1):
            with suppress(psutil.NoSuchProcess):
                children = psutil.Process(process.pid).children(recursive=True)
                seen[size].append(sum(child.memory_full_info().pss for child in children) / 2**20)
        time.sleep(0.5)
    if process.returncode:
        sys.exit(process.returncode)
    return {size: round(median(own)) for size, own in seen.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["seeds", "memory"])
    if parser.parse_args().part == "memory":
        write_result({"mebibytes": memory(), "machine": machine()}, RESULTS / "league-memory.json")
    else:
        threads = int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1)
        seeds = {seed: train(seed) for seed in (1, 2, 3)}
        write_result({"seeds": seeds, "threads": threads, "machine": machine()}, RESULTS / "kuhn.json")


if __name__ == "__main__":
    main()
