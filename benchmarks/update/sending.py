"""The time that full weights take from the trainer to vLLM, in a real run in the twin's settings."""

import json
import subprocess
from pathlib import Path

from benchmarks.measure import Measure
from benchmarks.shapes import QWEN3_06B, save_random_model

FOLDER = Path("build/bench-sending").absolute()


def measure(vllm_python: str) -> Measure:
    overrides = {
        "+recipe": "grpo",
        "hardware": "twin",
        "scale": "demo",
        "actor_rollout_ref.model.path": save_random_model(FOLDER / "model", QWEN3_06B),
        "actor_rollout_ref.model.lora_rank": 0,
        "actor_rollout_ref.rollout.agent.num_workers": 1,
        "data.max_prompt_length": 1024,
        "trainer.n_gpus_per_node": 1,
        "trainer.default_local_dir": FOLDER / "run",
        "trainer.v1.trainer_mode": "${arena.trainer:benchmarks.update.sending_trainer}",
    }
    command = [vllm_python, "-m", "verl.trainer.main_ppo", *(f"{key}={value}" for key, value in overrides.items())]
    subprocess.run(command, check=True)
    timed = json.loads((FOLDER / "run/timings.json").read_text())
    return Measure("time to send 1 GB to vLLM", timed["sending"], timed["safetensors"], "s", at_most=2)
