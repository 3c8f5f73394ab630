"""Run the GPU tests and the benchmarks, the most important first. Nothing needs a network, and vLLM is optional.

  python -m tests.gpu [PART...] [--device cpu] [--out FOLDER]

On a GPU a part is stopped after 10 minutes. Each result goes to FOLDER/results.txt as it comes, and each part's whole
output to FOLDER/PART.log.
"""

import argparse
import importlib.util
import os
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

import torch

from tests.e2e.runs import DEVICE_VARIABLE, ROOT, end_tree

GPU_SECONDS = 10 * 60 - 10
PYTEST = ("pytest", "-v", "-rs", "-p", "no:cacheprovider")


def cases(chosen):
    return [*PYTEST, "-m", "gpu", "tests/e2e/test_gpu.py", "-k", chosen]


def parts(device):
    """Return each part's modules with their arguments. No part starts verl more than four times."""
    on_one = "not two_gpus"
    update = ["benchmarks.update", "--device", device, "--rounds", "1", "--no-counts"]
    return {
        "kernels": [["tests.bare", "--device", device], update],
        "training": [cases(f"(resident-embedded or layout_packed) and {on_one}")],
        "steps": [["benchmarks.gpu", "--device", device, "--sampler", "embedded"]],
        "losses": [cases(f"embedded and (kl_loss or ppo or offloaded-) and {on_one}")],
        "models": [cases(f"two_models and embedded and {on_one}")],
        "resuming": [cases("through_a_resume")],
        "recipes": [[*PYTEST, "-m", "twin", "tests/e2e/test_twin.py", "-k", "takes_a_step"]],
        "two-gpus": [cases("two_gpus and not vllm and not two_models and not ulysses")],
        "two-gpus-more": [cases("two_gpus and not vllm and (two_models or ulysses)")],
        "vllm": [cases(f"vllm and (resident or two_models) and {on_one}")],
        "vllm-losses": [cases(f"vllm and (kl_loss or ppo or offloaded-) and {on_one}")],
        "vllm-two-gpus": [cases("vllm and two_gpus")],
        "vllm-steps": [["benchmarks.gpu", "--device", device, "--sampler", "vllm"]],
    }


RESULT = re.compile(r"(passed|FAILED)  |.*::.* (PASSED|FAILED|ERROR|SKIPPED)|.*  at most |measured: |.*, torch \d")


def run_part(name, commands, device, out, say):
    """Return whether all of the part's commands succeeded."""
    deadline = time.monotonic() + GPU_SECONDS if device == "cuda" else None
    environment = {**os.environ, DEVICE_VARIABLE: device, "HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1"}
    succeeded = True
    with (out / f"{name}.log").open("w") as log:
        for arguments in commands:
            command = [ROOT / "scripts/local-only", sys.executable, "-m", *arguments]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            process = subprocess.Popen(command, cwd=ROOT, env=environment, **pipes)
            timer = threading.Timer(deadline and deadline - time.monotonic(), end_tree, [process])
            timer.start()
            try:
                for line in process.stdout:
                    print(line, end="", file=log, flush=True)
                    if RESULT.match(line):
                        say(f"  {line.rstrip()}")
                succeeded &= process.wait() == 0
            finally:
                timer.cancel()
                end_tree(process)
    return succeeded


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.gpu", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts('cuda'))}; by default all")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--out", type=Path, default=ROOT / "build/gpu", metavar="FOLDER")
    args = parser.parse_args()
    known = parts(args.device)
    if unknown := set(args.parts) - known.keys():
        parser.error(f"{', '.join(unknown)}: the parts are {', '.join(known)}.")
    if args.device == "cuda" and not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} sees no GPU. --device cpu runs the same parts on the CPU.")
    args.out.mkdir(parents=True, exist_ok=True)

    def say(line):
        print(line, flush=True)
        with (args.out / "results.txt").open("a") as results:
            print(line, file=results)

    failed = []
    for name in args.parts or known:
        if name.startswith("vllm") and not importlib.util.find_spec("vllm"):
            say(f"{name}: not run, because vLLM is not installed")
            continue
        say(f"{name}, on {args.device}:")
        started = time.monotonic()
        succeeded = run_part(name, known[name], args.device, args.out, say)
        seconds = time.monotonic() - started
        outcome = "passed" if succeeded else f"FAILED, see {args.out / name}.log,"
        say(f"{name}: {outcome} after {seconds:.0f} s")
        failed += [] if succeeded else [name]
    sys.exit(f"These parts failed: {', '.join(failed)}." if failed else 0)


if __name__ == "__main__":
    main()
