"""Nested tensors of token ids, made and taken apart without torch's own work for each row."""

import itertools
from collections.abc import Sequence

import torch


def jagged(rows: Sequence[Sequence[int]]) -> torch.Tensor:
    values = torch.tensor(list(itertools.chain.from_iterable(rows)))
    return torch.nested.nested_tensor_from_jagged(values, torch.tensor([0, *itertools.accumulate(map(len, rows))]))


def rows_of(column: torch.Tensor) -> list[list[int]]:
    values = column.values().tolist()
    return [values[start:end] for start, end in itertools.pairwise(column.offsets().tolist())]
