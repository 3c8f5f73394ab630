"""verl's own training step, from its replay buffer on, given samples of ours."""

from collections.abc import Sequence
from typing import Any

import transfer_queue as tq
from verl.trainer.ppo.v1 import PPOTrainer

from verl_arena import Turn
from verl_arena.plugins.trainer.batches import turn_fields


class Stock(PPOTrainer):
    """verl's trainer with none of our overrides."""

    def on_step_end(self) -> None:
        pass

    def on_sample_end(self) -> None:
        pass


def verl_step(trainer: Any, turns: Sequence[Turn], timing: dict[str, float]) -> dict[str, Any]:
    """Update the live policy by GRPO. Returns verl's metrics."""
    uids = {group: f"p{n}" for n, group in enumerate(dict.fromkeys(turn.group for turn in turns))}
    version = dict.fromkeys(("global_steps", "min_global_steps", "max_global_steps"), trainer.global_steps)
    tags = [{"status": "success", "seq_len": len(turn.prompt_ids) + len(turn.ids), **version} for turn in turns]
    keys = [f"{uids[turn.group]}_{n}_0" for n, turn in enumerate(turns)]
    tq.kv_batch_put(keys, "train", turn_fields(turns).exclude("turn_temperature", "old_log_probs"), tags)
    prompts = [{"is_prompt": True, "status": "finished", **version}] * len(uids)
    tq.kv_batch_put(list(uids.values()), "train", tags=prompts)
    stock = object.__new__(Stock)
    stock.__dict__.update(trainer.__dict__, config=trainer.config.copy())
    stock.config.algorithm.adv_estimator = "grpo"
    metrics: dict[str, Any] = {}
    batch = stock._step_once(metrics, timing, len(uids))
    tq.kv_clear(batch.keys, batch.partition_id)
    return metrics
