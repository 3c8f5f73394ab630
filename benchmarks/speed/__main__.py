"""Measure every ratio, print them, and write build/bench.json.

python -m benchmarks.speed TRL_PYTHON VLLM_PYTHON [PART...]
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import torch

from benchmarks.measure import Measure
from benchmarks.speed import bookkeeping, gateway, overlap, sampling, starts, work
from benchmarks.testbed import CONFIGS
from benchmarks.update import sending
from verl_arena.results.console import table
from verl_arena.samplers.embedded.packed import native_precision

RUN = Path("build/bench")
MIB = 2**20


def update(vllm_python: str) -> Iterator[Measure]:
    """All of it runs in the environment of the GPU's pins."""
    with tempfile.NamedTemporaryFile("r") as results:
        command = [vllm_python, "-m", "benchmarks.update", "--device", "cpu", "--json", results.name]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        yield from (Measure(**json.loads(line)) for line in results)
    yield sending.measure(vllm_python)


def whole_runs() -> Iterator[Measure]:
    yield Measure("a one-step run against verl's import", *starts.start_seconds(), "s", at_most=4)
    yield Measure("a study of 8 runs against 8 alone", *starts.study_seconds(), "s", at_most=0.3)
    peak, weights = starts.memory_bytes()
    yield Measure("peak memory against the weights", peak / MIB, weights / MIB, "MiB", at_most=10)


def steps(trl_python: str) -> Iterator[Measure]:
    overrides = {
        "actor_rollout_ref.model.path": work.MODEL,
        "actor_rollout_ref.model.lora_rank": work.RANK,
        "actor_rollout_ref.rollout.n": work.SAMPLES,
        "actor_rollout_ref.rollout.temperature": work.TEMPERATURE,
        "data.max_response_length": work.TOKENS,
        "trainer.default_local_dir": RUN,
    }
    command = [*starts.TRAIN, "--config-dir", str(CONFIGS), "+recipe=bench", "hardware=cpu"]
    subprocess.run([*command, *(f"{key}={value}" for key, value in overrides.items())], check=True)
    timed = json.loads((RUN / "timings.json").read_text())
    yield Measure("step time, 2 policies", timed["two_policies"], timed["verl"], "s", at_most=0.8)
    yield Measure("step time, half the groups flat", timed["half_flat"], timed["verl"], "s", at_most=0.7)
    # Adam keeps two numbers for each weight, and the sampler one.
    unavoidable = 4 * timed["adapter_bytes"]
    yield Measure("memory per extra policy", timed["extra_policy_bytes"] / MIB, unavoidable / MIB, "MiB", at_most=1.5)
    rollouts = len(work.PROBLEMS) * work.SAMPLES
    trl = _result_of(trl_python, "benchmarks.speed.trl_step")
    yield Measure("rollouts a second against TRL", rollouts / timed["one_policy"], rollouts / trl, "/s", at_least=3)


def overlapping() -> Iterator[Measure]:
    overlapped, in_turn, waiting = overlap.step_seconds()
    yield Measure(f"an overlapped step, waiting {waiting:.2f} of the update", overlapped, in_turn, "s", at_most=0.6)


def samplers(vllm_python: str) -> Iterator[Measure]:
    ours, theirs, arithmetic = sampling.tokens_a_second()
    yield Measure("sampler against model.generate", ours, theirs, "tokens/s", at_least=2.0)
    yield Measure("sampler against the matmul peak", arithmetic / 1e9, sampling.matmul_peak() / 1e9, "GFLOP/s")
    rates = [_result_of(vllm_python, "benchmarks.speed.engines", engine) for engine in ("embedded", "vllm")]
    yield Measure("sampler against vLLM, 2 adapters", rates[0], rates[1], "tokens/s", at_least=1.5)
    if native_precision("cpu") == torch.bfloat16:
        halved = _result_of(vllm_python, "benchmarks.speed.engines", "bf16")
        yield Measure("sampler in bf16 against fp32", halved, rates[0], "tokens/s")


def own_time() -> Iterator[Measure]:
    small, large = bookkeeping.seconds_a_turn((16, 160))
    yield Measure("own time per turn", 1000 * large, 1000 * small, "ms", at_most=1.2)


def _result_of(python: str, module: str, *arguments: str) -> float:
    printed = subprocess.check_output([python, "-m", module, *arguments], text=True)
    return float(printed.rpartition(work.RESULT)[2].split()[0])


def main(trl_python: str, vllm_python: str, *chosen: str) -> None:
    parts = {
        "update": update(vllm_python),
        "runs": whole_runs(),
        "steps": steps(trl_python),
        "samplers": samplers(vllm_python),
        "own": own_time(),
        "overlap": overlapping(),
        "gateway": gateway.measures(),
    }
    if unknown := set(chosen) - parts.keys():
        sys.exit(f"{', '.join(unknown)}: the parts are {', '.join(parts)}.")
    measures = []
    for name in chosen or parts:
        for measure in parts[name]:
            measures.append(measure)
            print("  ".join(measure.row()), flush=True)
    results = [
        asdict(measure) | {"ratio": measure.ratio, "target": measure.at_most or measure.at_least, "met": measure.met}
        for measure in measures
    ]
    Path("build/bench.json").write_text(json.dumps(results, indent=2) + "\n")
    print("\n" + table([["", "ours", "against", "ratio", "target", ""], *(measure.row() for measure in measures)]))


if __name__ == "__main__":
    main(*sys.argv[1:])
