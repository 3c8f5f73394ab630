import argparse
import sys
import tempfile
import traceback
from pathlib import Path

import peft
import torch
import transformers

from benchmarks.tiny_model import save_tiny_model
from tests.bare import attention, sampler, swap

CHECKS = {
    "the embedded sampler in bf16": sampler.check,
    "shared prefixes and the chunked output layer in bf16": attention.check,
    "the policy swap under FSDP2": swap.check,
}


def main():
    parser = argparse.ArgumentParser(prog="python3 -m tests.bare")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    device = parser.parse_args().device
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} sees no GPU. --device cpu runs the same checks on the CPU.")
    transformers.utils.logging.disable_progress_bar()
    hardware = f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}" if device == "cuda" else "CPU"
    print(hardware, *(f"{module.__name__} {module.__version__}" for module in (torch, transformers, peft)), sep=", ")
    failures = 0
    for name, check in CHECKS.items():
        with tempfile.TemporaryDirectory() as folder:
            try:
                base = save_tiny_model(Path(folder, "base"), initializer_range=0.15)
                print(f"passed  {name}: {check(base, device)}", flush=True)
            except Exception:
                failures += 1
                print(f"FAILED  {name}\n{traceback.format_exc()}", flush=True)
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
