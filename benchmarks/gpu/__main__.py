"""Print step time, tokens a second and peak memory, for two policies and for plain verl with one."""

import argparse
import importlib.util
import json
from dataclasses import asdict
from pathlib import Path

import torch

from benchmarks.gpu.measuring import measure
from benchmarks.gpu.runs import Work
from verl_arena.results.console import table

LABELS = {
    "seconds_a_step": "step time, s",
    "tokens_a_second": "tokens a second and GPU",
    "trainer_gib": "peak memory of a training worker, GiB",
    "device_gib": "peak memory of a GPU, GiB",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--model", default="Qwen/Qwen3-0.6B")
    parser.add_argument("--gpus", type=int, default=1)
    args = parser.parse_args()
    work = Work(args.model, Path("build/bench-gpu").absolute(), args.gpus)
    work.folder.mkdir(parents=True, exist_ok=True)
    work.write_problems()
    flash = importlib.util.find_spec("flash_attn") is not None
    attention = "FlashAttention" if flash else "no flash-attn, so ours is packed on SDPA and verl's is padded"
    print(f"{work.model} on {work.gpus} x {torch.cuda.get_device_name()}, {attention}", flush=True)
    ours = asdict(measure(work.two_policies(), work.folder / "ours.log"))
    verls = asdict(measure(work.plain_verl(flash), work.folder / "verl.log"))
    (work.folder / "figures.json").write_text(json.dumps({"two_policies": ours, "plain_verl": verls}, indent=2))
    rows = [[label, f"{ours[k]:,.1f}", f"{verls[k]:,.1f}", f"{ours[k] / verls[k]:.2f}"] for k, label in LABELS.items()]
    print(table([["", "two policies", "plain verl, one", "ratio"], *rows]))


if __name__ == "__main__":
    main()
