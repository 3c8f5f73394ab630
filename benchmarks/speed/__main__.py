"""Measure every ratio, print them, and write build/bench.json. Its argument is the Python that has TRL."""

import json
import subprocess
import sys
from pathlib import Path

from benchmarks.speed import bookkeeping, sampling, work
from benchmarks.testbed import CONFIGS
from verl_arena.results.console import table

RUN = Path("build/bench")


def main(trl_python: str) -> None:
    overrides = {
        "actor_rollout_ref.model.path": work.MODEL,
        "actor_rollout_ref.model.lora_rank": work.RANK,
        "actor_rollout_ref.rollout.n": work.SAMPLES,
        "actor_rollout_ref.rollout.temperature": work.TEMPERATURE,
        "data.max_response_length": work.TOKENS,
        "trainer.default_local_dir": RUN,
    }
    command = [sys.executable, "-m", "verl.trainer.main_ppo", "--config-dir", str(CONFIGS), "+recipe=bench"]
    subprocess.run([*command, "hardware=cpu", *(f"{key}={value}" for key, value in overrides.items())], check=True)
    timed = json.loads((RUN / "timings.json").read_text())
    trl = float(subprocess.check_output([trl_python, "-m", "benchmarks.speed.trl_step"], text=True).split()[-1])
    rollouts, (small, large) = len(work.PROBLEMS) * work.SAMPLES, bookkeeping.seconds_a_turn((16, 160))
    # Adam keeps two numbers for each weight, and the sampler one.
    unavoidable = 4 * timed["adapter_bytes"]
    measures = [
        ("step time, 2 policies", timed["two_policies"], timed["verl"], "s", "at most", 1.0),
        ("step time, half the groups flat", timed["half_flat"], timed["verl"], "s", "at most", 0.7),
        ("rollouts a second against TRL", rollouts / timed["one_policy"], rollouts / trl, "/s", "at least", 1.5),
        ("sampler tokens a second", *sampling.tokens_a_second(), "/s", "at least", 2.0),
        ("memory per extra policy", timed["extra_policy_bytes"] / 2**20, unavoidable / 2**20, "MiB", "at most", 1.5),
        ("own time per turn", 1000 * large, 1000 * small, "ms", "at most", 1.2),
    ]
    results, rows = [], [["", "ours", "against", "ratio", "target", ""]]
    for name, ours, against, unit, bound, target in measures:
        ratio = ours / against
        met = ratio <= target if bound == "at most" else ratio >= target
        results.append({"name": name, "ratio": ratio, "target": target, "met": met})
        cells = [f"{ours:.3g} {unit}", f"{against:.3g} {unit}", f"{ratio:.2f}", f"{bound} {target}"]
        rows.append([name, *cells, "met" if met else "MISSED"])
    Path("build/bench.json").write_text(json.dumps(results, indent=2) + "\n")
    print(table(rows))


if __name__ == "__main__":
    main(sys.argv[1])
