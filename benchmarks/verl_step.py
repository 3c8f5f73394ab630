"""verl's own training step, from its replay buffer on, given turns of ours."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import ray
import torch
import transfer_queue as tq
from tensordict import NonTensorStack, TensorDict
from verl.trainer.ppo.v1 import PPOTrainer
from verl.workers.engine.fsdp import FSDPEngineWithLMHead

from verl_arena import Turn
from verl_arena.plugins.workers.engine import PolicyEngine


class Stock(PPOTrainer):
    """verl's trainer with none of our overrides."""

    def on_step_end(self) -> None:
        pass

    def on_sample_end(self) -> None:
        pass


@contextmanager
def stock_engines(workers: Any) -> Iterator[None]:
    """Have a worker group's engines be verl's own, on the same weights and the same attention."""

    def become(kind: type) -> None:
        def change(worker: Any) -> None:
            next(iter(worker.worker_dict.values())).actor.engine.__class__ = kind

        ray.get([worker.__ray_call__.remote(change) for worker in workers.workers])

    become(FSDPEngineWithLMHead)
    try:
        yield
    finally:
        become(PolicyEngine)


def verl_fields(turns: Sequence[Turn]) -> TensorDict:
    """Make the nested columns that verl's own agent loop would, with each reward on its turn's last sampled token."""
    scores = [torch.zeros(len(turn.ids)) for turn in turns]
    for row, turn in zip(scores, turns, strict=True):
        row[-1 - turn.mask[::-1].index(1)] = turn.reward
    sequences = [[*turn.prompt_ids, *turn.ids] for turn in turns]
    columns: dict[str, Sequence[Any]] = {
        "prompts": [list(turn.prompt_ids) for turn in turns],
        "responses": [turn.ids for turn in turns],
        "input_ids": sequences,
        "position_ids": [range(len(sequence)) for sequence in sequences],
        "response_mask": [turn.mask for turn in turns],
        "loss_mask": [turn.mask for turn in turns],
        "rollout_log_probs": [turn.logprobs for turn in turns],
        "rm_scores": scores,
    }
    nested = {
        name: torch.nested.as_nested_tensor([torch.as_tensor(row) for row in rows], layout=torch.jagged)
        for name, rows in columns.items()
    }
    fields = TensorDict(nested, batch_size=len(turns))
    fields["uid"] = NonTensorStack(*(turn.group for turn in turns))
    return fields


def verl_step(trainer: Any, turns: Sequence[Turn], timing: dict[str, float]) -> dict[str, Any]:
    """Update the active policy, and return verl's metrics. verl's `grpo` stands for `arena_grpo`."""
    uids = {group: f"p{n}" for n, group in enumerate(dict.fromkeys(turn.group for turn in turns))}
    version = dict.fromkeys(("global_steps", "min_global_steps", "max_global_steps"), trainer.global_steps)
    tags = [{"status": "success", "seq_len": len(turn.prompt_ids) + len(turn.ids), **version} for turn in turns]
    keys = [f"{uids[turn.group]}_{n}_0" for n, turn in enumerate(turns)]
    tq.kv_batch_put(keys, "train", verl_fields(turns), tags)
    prompts = [{"is_prompt": True, "status": "finished", **version}] * len(uids)
    tq.kv_batch_put(list(uids.values()), "train", tags=prompts)
    stock = object.__new__(Stock)
    stock.__dict__.update(trainer.__dict__, config=trainer.config.copy())
    stock.config.algorithm.adv_estimator = stock.config.algorithm.adv_estimator.removeprefix("arena_")
    metrics: dict[str, Any] = {}
    with stock_engines(trainer.actor_rollout_wg):
        batch = stock._step_once(metrics, timing, len(uids))
    tq.kv_clear(batch.keys, batch.partition_id)
    return metrics
