"""Running verl's entry point, and reading the figures that its `file` logger leaves."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks.testbed import CONFIGS


@dataclass(frozen=True)
class Figures:
    seconds_a_step: float
    tokens_a_second: float
    """Of prompts and answers, on each GPU."""
    trainer_gib: float
    """The most that a training worker's tensors took."""
    device_gib: float
    """The most that any GPU had in use, with the share that vLLM takes whether it needs it or not."""


def busiest_gpu_gib() -> float:
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return max(map(float, subprocess.check_output(query, text=True).split())) / 1024


def measure(overrides: Sequence[str], log: Path, in_use: Callable[[], float] = busiest_gpu_gib) -> Figures:
    metrics, peak = log.with_suffix(".jsonl"), 0.0
    command = [sys.executable, "-m", "verl.trainer.main_ppo", "--config-dir", str(CONFIGS), *overrides]
    environment = {**os.environ, "VERL_FILE_LOGGER_PATH": str(metrics)}
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file, env=environment) as process:
        while process.poll() is None:
            peak = max(peak, in_use())
            time.sleep(0.2)
    if process.returncode:
        sys.exit(f"The run failed: see {log}.")
    return read_figures(metrics, peak)


def read_figures(metrics: Path, device_gib: float) -> Figures:
    """Medians without the first step, in which kernels are compiled."""
    rows = [json.loads(line)["data"] for line in metrics.read_text().splitlines()][1:]
    peaks = [value for row in rows for key, value in row.items() if key.endswith("perf/max_memory_allocated_gb")]
    seconds, tokens = (median(row[key] for row in rows) for key in ("perf/time_per_step", "perf/throughput"))
    return Figures(seconds, tokens, max(peaks), device_gib)
