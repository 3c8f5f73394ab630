"""Turns as rows of verl's TransferQueue."""

import uuid
from collections.abc import Sequence
from typing import Any

import torch
import transfer_queue as tq
from tensordict import NonTensorStack, TensorDict
from transfer_queue import KVBatchMeta

from verl_arena.plugins.moves import fork_cell
from verl_arena.plugins.names import FORKS, SHARE_PREFIXES, TEMPERATURE
from verl_arena.types.turn import Turn

PARTITION = "train"


def turn_fields(turns: Sequence[Turn]) -> TensorDict:
    """Turns as the columns that verl's workers read, with each reward on its turn's last sampled token."""
    scores = [torch.zeros(len(turn.ids)) for turn in turns]
    for row, turn in zip(scores, turns, strict=True):
        row[-1 - turn.mask[::-1].index(1)] = turn.reward
    masks, logprobs = ([torch.tensor(getattr(turn, name)) for turn in turns] for name in ("mask", "logprobs"))
    fields = _jagged(
        {
            "prompts": [torch.tensor(turn.prompt_ids) for turn in turns],
            "responses": [torch.tensor(turn.ids) for turn in turns],
            "input_ids": [torch.tensor(turn.prompt_ids + turn.ids) for turn in turns],
            "position_ids": [torch.arange(len(turn.prompt_ids) + len(turn.ids)) for turn in turns],
            "response_mask": masks,
            "loss_mask": masks,
            "rollout_log_probs": logprobs,
            # verl's advantage step reads this column. The loss never sees these values: they are replaced first.
            "old_log_probs": logprobs,
            "rm_scores": scores,
            TEMPERATURE: [torch.tensor([turn.temperature], dtype=torch.float32) for turn in turns],
        }
    )
    if any(turn.allowed for turn in turns):
        fields.update(_jagged({FORKS: [torch.tensor(fork_cell(turn.allowed)) for turn in turns]}))
    fields["uid"] = NonTensorStack(*(turn.group for turn in turns))
    return fields


def put_turns(turns: Sequence[Turn]) -> KVBatchMeta:
    # verl reads a key as PROMPT_SESSION_OUTPUT, and gives all outputs of a session its last one's advantage.
    prefix = uuid.uuid4().hex
    keys = [f"{prefix}_{row}_0" for row in range(len(turns))]
    tags = [{"seq_len": len(turn.prompt_ids) + len(turn.ids)} for turn in turns]
    tq.kv_batch_put(keys=keys, partition_id=PARTITION, fields=turn_fields(turns), tags=tags)
    return KVBatchMeta(partition_id=PARTITION, keys=keys, tags=tags)


def select(batch: KVBatchMeta, rows: Sequence[int] | None = None, **flags: Any) -> KVBatchMeta:
    """A new handle each time, because verl's passes leave their flags in a handle's `extra_info`."""
    rows = range(len(batch)) if rows is None else rows
    keys = [batch.keys[row] for row in rows]
    tags = [batch.tags[row] for row in rows]
    return KVBatchMeta(partition_id=PARTITION, keys=keys, tags=tags, extra_info={SHARE_PREFIXES: True, **flags})


def join(batches: Sequence[KVBatchMeta]) -> KVBatchMeta:
    keys, tags = ([item for batch in batches for item in getattr(batch, name)] for name in ("keys", "tags"))
    return KVBatchMeta(partition_id=PARTITION, keys=keys, tags=tags)


def columns_of(key: str) -> set[str]:
    return set(tq.kv_batch_get(keys=[key], partition_id=PARTITION).keys())


def read(keys: list[str], *names: str) -> dict[str, list[torch.Tensor]]:
    """Each column as a list of rows. All of them must exist."""
    data = tq.kv_batch_get(keys=keys, partition_id=PARTITION, select_fields=list(names))
    return {name: list(data[name].unbind()) for name in names}


def write(keys: list[str], columns: dict[str, list[torch.Tensor]]) -> None:
    tq.kv_batch_put(keys=keys, partition_id=PARTITION, fields=_jagged(columns))


def clear(keys: list[str]) -> None:
    tq.kv_clear(keys=keys, partition_id=PARTITION)


def _jagged(columns: dict[str, list[torch.Tensor]]) -> TensorDict:
    nested = {name: torch.nested.as_nested_tensor(rows, layout=torch.jagged) for name, rows in columns.items()}
    return TensorDict(nested, batch_size=len(next(iter(columns.values()))))
