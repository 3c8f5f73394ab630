"""Print the seconds of a step of TRL's GRPOTrainer. It runs in an environment of its own, as TRL breaks verl's."""

import tempfile
import time
from statistics import median
from typing import Any

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM, TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from benchmarks.speed import work

ends: list[float] = []


class Clock(TrainerCallback):
    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        ends.append(time.perf_counter())


def alternate(completions: list[Any], **unused: Any) -> list[float]:
    return [float(n % 2) for n in range(len(completions))]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        config = GRPOConfig(
            folder,
            per_device_train_batch_size=work.SAMPLES,
            gradient_accumulation_steps=len(work.PROBLEMS),
            num_generations=work.SAMPLES,
            max_completion_length=work.TOKENS,
            temperature=work.TEMPERATURE,
            max_steps=work.REPEATS + 1,
            beta=0.0,
            bf16=False,
            gradient_checkpointing=False,
            use_cpu=True,
            save_strategy="no",
            report_to="none",
        )
        GRPOTrainer(
            AutoModelForCausalLM.from_pretrained(work.MODEL, dtype=torch.float32),
            alternate,
            config,
            Dataset.from_list([{"prompt": [{"role": "user", "content": text}]} for text in work.PROBLEMS]),
            callbacks=[Clock()],
            peft_config=LoraConfig(r=work.RANK, lora_alpha=2 * work.RANK, target_modules="all-linear"),
        ).train()
    print(f"\n{work.RESULT}{median(later - earlier for earlier, later in zip(ends, ends[1:], strict=False))}")
