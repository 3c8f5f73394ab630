"""Print step time, tokens a second and peak memory of two policies, and on vLLM also of plain verl with one."""

import argparse
import importlib.util
import json
import re
from dataclasses import asdict
from pathlib import Path

import torch

from benchmarks.gpu.measuring import busiest_gpu_gib, measure
from benchmarks.gpu.runs import Work
from benchmarks.shapes import QWEN3_06B, SMALL, save_random_model

LABELS = {
    "seconds_a_step": "step time, s",
    "tokens_a_second": "tokens a second and GPU",
    "trainer_gib": "peak memory of a training worker, GiB",
    "device_gib": "peak memory of a GPU, GiB",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="for both runs")
    parser.add_argument("--model", help="by default, random weights of Qwen3-0.6B's shape")
    parser.add_argument("--gpus", type=int, default=1)
    parser.add_argument("--sampler", choices=["vllm", "embedded"], default="vllm")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="a CPU does a token amount of work")
    parser.add_argument("--folder", type=Path, default=Path("build/bench-gpu"))
    args = parser.parse_args()
    folder = args.folder.absolute()
    on_gpu = args.device == "cuda"
    model = args.model or str(save_random_model(folder / "model", QWEN3_06B if on_gpu else SMALL))
    sizes = {"steps": 3 if args.sampler == "embedded" else 5} if on_gpu else {"problems": 2, "tokens": 8, "steps": 2}
    work = Work(model, folder, args.gpus, args.sampler, on_gpu, **sizes)
    folder.mkdir(parents=True, exist_ok=True)
    work.write_problems()

    runs = {"two policies": work.two_policies()}
    if on_gpu and args.sampler == "vllm":
        # verl's own trainer has no other sampler, and no CPU.
        runs["plain verl, one"] = work.plain_verl(flash=importlib.util.find_spec("flash_attn") is not None)
    hardware = f"{args.gpus} x {torch.cuda.get_device_name()}" if on_gpu else "a CPU"
    print(f"measured: {args.model or 'random weights'} on {hardware}, with the {args.sampler} sampler", flush=True)
    figures = {}
    for index, (name, overrides) in enumerate(runs.items()):
        log = folder / f"run-{index}.log"
        figures[name] = asdict(measure([*overrides, *args.overrides], log, busiest_gpu_gib if on_gpu else float))
        (folder / "figures.json").write_text(json.dumps(figures, indent=2))
        for key, label in LABELS.items():
            print(f"measured: {name}: {label}: {figures[name][key]:,.1f}", flush=True)
        for planned in re.findall(r"^ {12}(training .*)", log.read_text(), re.MULTILINE):
            print(f"measured: {name}: against the plan's {planned}", flush=True)


if __name__ == "__main__":
    main()
