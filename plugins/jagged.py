"""Nested tensors of token ids, made and taken apart without torch's own work for each row."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from tensordict import TensorDict
from verl.utils import tensordict_utils as tu


def jagged(rows: Sequence[Sequence[int] | np.ndarray]) -> torch.Tensor:
    values = torch.from_numpy(np.concatenate(rows, dtype=np.int64))
    return torch.nested.nested_tensor_from_jagged(values, torch.tensor([0, *itertools.accumulate(map(len, rows))]))


def rows_of(column: torch.Tensor) -> list[np.ndarray]:
    return np.split(column.values().numpy(), column.offsets()[1:-1].tolist())


def select_rows(batch: TensorDict, indexes: Sequence[int]) -> TensorDict:
    nested = {name: rows_of(column) for name, column in batch.items() if getattr(column, "is_nested", False)}
    selected = tu.index_select_tensor_dict(batch.exclude(*nested), indexes)
    return selected.update({name: jagged([rows[index] for index in indexes]) for name, rows in nested.items()})
