"""Training one policy on its rows, with transformers' `Trainer`."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig, OmegaConf
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import DataCollatorForSeq2Seq, PrinterCallback, Trainer, TrainerCallback, TrainingArguments, set_seed
from transformers.utils.logging import disable_progress_bar

from verl_arena.models.families import load_model, load_shape, needs_eager
from verl_arena.models.lora import ALL_LINEAR, default_targets
from verl_arena.models.saving import save_model
from verl_arena.models.settings import load_tokenizer
from verl_arena.settings.run import Settings
from verl_arena.tools.warm_start.rows import Row
from verl_arena.utils.progress import Task, doing
from verl_arena.utils.seeds import derive_seed

_LORA_RATE, _FULL_RATE = 3e-4, 1e-5


@dataclass(frozen=True)
class Lessons:
    epochs: float
    batch_size: int
    lr: float | None = None


class _Counter(TrainerCallback):
    def __init__(self, task: Task) -> None:
        self._task = task

    def on_step_end(self, args: Any, state: Any, control: Any, **unused: Any) -> None:
        self._task.done, self._task.total = state.global_step, state.max_steps


def fit(
    policy: str, rows: Sequence[Row], settings: Settings, config: DictConfig, lessons: Lessons, folder: Path
) -> tuple[float, float]:
    """Returns the loss of the first step and of the last."""
    seed = derive_seed(settings.arena.seed, "sft", policy) % 2**32
    set_seed(seed)
    disable_progress_bar()
    is_whole = settings.trains_all_weights(policy)
    with doing(f"teaching {policy}", unit="steps") as task, tempfile.TemporaryDirectory() as scratch:
        tokenizer = load_tokenizer(settings.model_of(policy))
        tokenizer.padding_side = "right"
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        on_gpu = torch.cuda.is_available()
        arguments = TrainingArguments(
            scratch,
            num_train_epochs=lessons.epochs,
            per_device_train_batch_size=lessons.batch_size,
            learning_rate=lessons.lr or (_FULL_RATE if is_whole else _LORA_RATE),
            bf16=on_gpu and torch.cuda.is_bf16_supported(),
            gradient_checkpointing=on_gpu,
            dataloader_pin_memory=on_gpu,
            seed=seed,
            logging_steps=1,
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
        )
        model = _model(policy, settings, config)
        trainer = Trainer(model, arguments, DataCollatorForSeq2Seq(tokenizer), list(rows), callbacks=[_Counter(task)])
        trainer.remove_callback(PrinterCallback)
        trainer.train()
        if is_whole:
            save_model(model, settings.model_of(policy), folder)
        else:
            # By default, peft would ask the hub whether the vocabulary has changed.
            model.save_pretrained(folder, save_embedding_layers=False)
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    return float(losses[0]), float(losses[-1])


def _model(policy: str, settings: Settings, config: DictConfig) -> Any:
    """With an adapter of the shape that training expects, or the one that the policy starts from already."""
    own = settings.model_of(policy)
    shape = load_shape(own, "the model")
    model = load_model(own, dtype=torch.float32, attn_implementation="eager" if needs_eager(shape) else None)
    if settings.trains_all_weights(policy):
        return model
    if start := settings.policies[policy].adapter:
        return PeftModel.from_pretrained(model, start, is_trainable=True)
    keys: Any = OmegaConf.to_container(config.actor_rollout_ref.model, resolve=True)
    layers = keys["target_modules"]
    lora = LoraConfig(
        task_type="CAUSAL_LM",
        r=settings.rank_of(policy),
        lora_alpha=keys["lora_alpha"],
        target_modules=default_targets(shape, own.trust_remote_code) if layers == ALL_LINEAR else layers,
        exclude_modules=keys["exclude_modules"],
    )
    return get_peft_model(model, lora)
