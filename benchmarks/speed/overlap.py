"""A step with and without `arena.off_policy_steps=1`, when waiting for its episodes takes as long as its update."""

import asyncio
import os
import subprocess
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.speed import work
from benchmarks.speed.starts import TRAIN
from verl_arena import write_lines
from verl_arena.storage.run_folder import RunFolder

FOLDER = Path("build/bench-overlap").absolute()
_STEPS = work.REPEATS + 2
"""The first warms up, and the last has no next step to play."""


async def judge(solution_str: str, seconds: float, **unused: Any) -> float:
    """It stands for a judge on another machine."""
    await asyncio.sleep(seconds)
    return float(sum(solution_str.encode(errors="replace")) % 2)


def step_seconds() -> tuple[float, float, float]:
    """Overlapped, in turn, and the latter's wait for its episodes as a share of its update."""
    write_lines(FOLDER / "problems.jsonl", [{"question": text, "answer": 0} for text in work.PROBLEMS])
    quick = _timed(0.0, overlapped=False)
    seconds = max(0.0, quick["update_actor"] - quick["gen"])
    in_turn = _timed(seconds, overlapped=False)
    return _timed(seconds, overlapped=True)["step"], in_turn["step"], in_turn["gen"] / in_turn["update_actor"]


def _timed(seconds: float, overlapped: bool) -> dict[str, float]:
    run = RunFolder(FOLDER / "run")
    overrides = {
        "+arena.roles.solver.policy": "a",
        "arena.off_policy_steps": int(overlapped),
        "arena.data.held_out": 0,
        "actor_rollout_ref.model.path": work.MODEL,
        "actor_rollout_ref.actor.optim.lr": 1e-6,
        "actor_rollout_ref.rollout.n": work.SAMPLES,
        "data.train_files": FOLDER / "problems.jsonl",
        "data.train_batch_size": len(work.PROBLEMS),
        "data.max_response_length": 8,
        "reward.custom_reward_function.path": __file__,
        "reward.custom_reward_function.name": "judge",
        "+reward.custom_reward_function.reward_kwargs.seconds": seconds,
        "trainer.default_local_dir": run.path,
        "trainer.resume_mode": "disable",
        "trainer.save_freq": -1,
        "trainer.total_training_steps": _STEPS,
    }
    command = [*TRAIN, "+arena=base", "hardware=cpu", *(f"{key}={value}" for key, value in overrides.items())]
    # A core each for the sampler and the trainer, as if each had its own GPU.
    subprocess.run(command, env={**os.environ, "OMP_NUM_THREADS": "1"}, check=True)
    rows = run.read_metrics()[1:-1]
    return {stage: median(row[f"timing_s/{stage}"] for row in rows) for stage in ("step", "gen", "update_actor")}
