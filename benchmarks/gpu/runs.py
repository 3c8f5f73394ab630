"""The two runs' overrides. They share the model, the prompts, the reward and the number of answers a step."""

from dataclasses import dataclass
from pathlib import Path

from datasets import Dataset

from verl_arena.data.arithmetic import word_problems
from verl_arena.plugins.launch.keys.paths import ACTOR, MODEL, ROLLOUT

ANSWERS = 16
"""To each problem."""


@dataclass(frozen=True)
class Work:
    model: str
    folder: Path
    gpus: int
    sampler: str = "vllm"
    on_gpu: bool = True
    problems: int = 16
    tokens: int = 512
    steps: int = 5

    def write_problems(self) -> None:
        rows = [
            {
                "data_source": "arithmetic",
                "prompt": [{"role": "user", "content": problem.text}],
                "reward_model": {"style": "rule", "ground_truth": problem.answer},
                "extra_info": {"index": index},
            }
            for index, problem in enumerate(word_problems("train"))
        ]
        Dataset.from_list(rows).to_parquet(self.folder / "problems.parquet")

    def two_policies(self) -> list[str]:
        own = [f"{ROLLOUT}.n={ANSWERS // 2}", f"{ROLLOUT}.name={self.sampler}"]
        return ["+recipe=two_policies", f"hardware={'gpu' if self.on_gpu else 'twin'}", *self._shared("ours"), *own]

    def plain_verl(self, flash: bool) -> list[str]:
        """With what `hardware=gpu` sets. verl packs sequences only with flash-attn."""
        unpacked = [f"{MODEL}.use_remove_padding=false", f"+{MODEL}.override_config.attn_implementation=sdpa"]
        return [
            *self._shared("verl"),
            *([] if flash else unpacked),
            "algorithm.adv_estimator=grpo",
            f"{ACTOR}.strategy=fsdp2",
            f"{ACTOR}.use_dynamic_bsz=true",
            f"{ACTOR}.entropy_from_logits_with_chunking=true",
            f"{ROLLOUT}.name=vllm",
            f"{ROLLOUT}.n={ANSWERS}",
            f"{ROLLOUT}.tensor_model_parallel_size=1",
            f"{ROLLOUT}.load_format=safetensors",
            # It would wait for ever on a machine with fewer cores.
            "ray_kwargs.ray_init.num_cpus=64",
        ]

    def _shared(self, name: str) -> list[str]:
        return [
            f"{MODEL}.path={self.model}",
            f"{MODEL}.lora_rank=16",
            f"{MODEL}.lora_alpha=32",
            f"{ACTOR}.optim.lr=1e-5",
            f"{ACTOR}.ppo_mini_batch_size={self.problems}",
            f"data.train_files={self.folder / 'problems.parquet'}",
            f"data.val_files={self.folder / 'problems.parquet'}",
            f"data.train_batch_size={self.problems}",
            "data.shuffle=false",
            "data.max_prompt_length=256",
            f"data.max_response_length={self.tokens}",
            f"{ROLLOUT}.max_model_len={256 + self.tokens}",
            f"reward.custom_reward_function.path={Path(__file__).with_name('work.py')}",
            f"trainer.n_gpus_per_node={self.gpus}",
            f"trainer.total_training_steps={self.steps}",
            f"trainer.default_local_dir={self.folder / name}",
            "trainer.logger=[file]",
            "trainer.resume_mode=disable",
            "trainer.val_before_train=false",
            "trainer.test_freq=-1",
            "trainer.save_freq=-1",
        ]
