"""Compare our update with that of verl's engine, and print each ratio as it comes.

On a CPU, a small model is timed and Qwen3-0.6B's shape is counted. On a GPU, that shape is timed and weighed.
"""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING

import torch

from benchmarks.measure import Measure
from benchmarks.shapes import QWEN3_06B, SMALL, qwen3, save_random_model
from benchmarks.update.work import LONG, ONE_PASS, TEAM, Work
from verl_arena.models.memory import FP32, ModelSize
from verl_arena.plugins.names import CPU_PLATFORM

if TYPE_CHECKING:
    from benchmarks.update.engines import Contender

GIB = 2**30
WARM_UP = Work(rows=2, prompt=64, answer=64)


def counted(ours: "Contender", verls: "Contender") -> Iterator[Measure]:
    from benchmarks.update.counting import Counts, count

    def both(work: Work) -> list[Counts]:
        return [count(contender.engine, qwen3(QWEN3_06B), work) for contender in (ours, verls)]

    flops = [counts.flops / 1e12 for counts in both(TEAM)]
    yield Measure("arithmetic, team", flops[0], flops[1], "TFLOP", at_most=0.3)
    weights = FP32 * ModelSize.of(qwen3(QWEN3_06B)).weights
    peaks = [(weights + counts.peak_bytes) / GIB for counts in both(LONG)]
    yield Measure("peak bytes, long", peaks[0], peaks[1], "GiB", at_most=0.35)
    operations = [counts.operations / 1e3 for counts in both(ONE_PASS)]
    yield Measure("operations for 16,384 tokens", operations[0], operations[1], "k", at_most=0.2)


def weighed(ours: "Contender", verls: "Contender") -> Iterator[Measure]:
    def peak(contender: "Contender") -> float:
        others = torch.cuda.memory_allocated() - FP32 * ModelSize.of(qwen3(QWEN3_06B)).weights
        torch.cuda.reset_peak_memory_stats()
        contender.seconds(LONG)
        return (torch.cuda.max_memory_allocated() - others) / GIB

    yield Measure("peak bytes, long", peak(ours), peak(verls), "GiB", at_most=0.35)


def measures(device: str, folder: Path, rounds: int, counts: bool) -> Iterator[Measure]:
    # verl chooses its platform when it is imported.
    from benchmarks.update.engines import DEFAULT, FUSED, OURS, Contender, join_a_group_of_one

    join_a_group_of_one(device)
    model = save_random_model(folder, SMALL if device == "cpu" else QWEN3_06B)
    with redirect_stdout(sys.stderr):
        contenders = {name: Contender(name, model, device) for name in (FUSED, DEFAULT, OURS)}
    if device != "cpu":
        yield from weighed(contenders[OURS], contenders[DEFAULT])
    elif counts:
        yield from counted(contenders[OURS], contenders[DEFAULT])

    for contender in contenders.values():
        contender.seconds(WARM_UP)
    for label, work, target in (("team", TEAM, 0.4), ("long", LONG, 1.05)):
        timings = [{name: own.seconds(work) for name, own in contenders.items()} for _ in range(rounds)]
        print(f"time, {label}: {timings}", file=sys.stderr)
        seconds = {name: median(timing[name] for timing in timings) for name in contenders}
        faster = min((DEFAULT, FUSED), key=seconds.__getitem__)
        yield Measure(f"time, {label}, against {faster}", seconds[OURS], seconds[faster], "s", at_most=target)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.update", description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--rounds", type=int, default=3, help="of timing; the median counts")
    parser.add_argument("--no-counts", action="store_true", help="on a CPU they take ten minutes")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write a line here for each ratio")
    args = parser.parse_args()
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    if args.device == "cpu":
        os.environ["VERL_PLATFORM"] = CPU_PLATFORM
    with tempfile.TemporaryDirectory() as folder:
        for measure in measures(args.device, Path(folder), args.rounds, not args.no_counts):
            print("  ".join(measure.row()), flush=True)
            if args.json:
                with args.json.open("a") as file:
                    print(json.dumps(asdict(measure)), file=file)


if __name__ == "__main__":
    main()
