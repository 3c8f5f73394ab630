"""Token sequences laid out as one tree, so that a model passes over a prefix that they share only once."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import torch

_FULL_SPEED_NODES = 256
"""Fewer rows than this leave the matrix products short of their speed."""
_PAIRS_A_NODE = 4096
"""Roughly the pairs of nodes whose attention costs as much as passing over one node again."""


@dataclass(frozen=True)
class PrefixTree:
    """The nodes are in depth-first order."""

    ids: list[int]
    positions: list[int]
    ends: list[int]
    """Where each node's subtree ends."""
    paths: list[list[int]]
    """For each sequence, the node of each of its tokens."""

    @classmethod
    def of(cls, sequences: Sequence[list[int]]) -> "PrefixTree":
        """Each sequence shares what it can with the one before, so sorted ones share the most."""
        tree = cls([], [], [], [])
        previous = list[int]()
        for sequence in sequences:
            shared = _shared(previous, sequence)
            start = len(tree.ids)
            tree.ids.extend(sequence[shared:])
            tree.positions.extend(range(shared, len(sequence)))
            tree.ends.extend(sequence[shared:])
            tree.paths.append([*(tree.paths[-1][:shared] if shared else ()), *range(start, len(tree.ids))])
            for node in tree.paths[-1]:
                tree.ends[node] = len(tree.ids)
            previous = sequence
        return tree

    def attention_mask(self) -> torch.Tensor:
        """True where the column's node is the row's own, or one of its ancestors."""
        nodes = torch.arange(len(self.ids))
        return (nodes <= nodes[:, None]) & (nodes[:, None] < torch.tensor(self.ends))


def passes(sequences: Sequence[list[int]], max_nodes: int) -> list[list[int]]:
    """The sequences' indexes in sorted order, in runs whose trees stay within a size. A longer one is alone."""
    runs: list[list[int]] = []
    size = 0
    for index in sorted(range(len(sequences)), key=sequences.__getitem__):
        sequence = sequences[index]
        shared = _shared(sequences[runs[-1][-1]], sequence) if runs else 0
        # Attention costs the square of a tree's size, so a large tree only takes on a sequence that shares much.
        cheaper_apart = size >= _FULL_SPEED_NODES and size**2 > _PAIRS_A_NODE * shared
        size += len(sequence) - shared
        if not runs or cheaper_apart or size > max_nodes:
            runs.append([])
            size = len(sequence)
        runs[-1].append(index)
    return runs


def _shared(first: list[int], second: list[int]) -> int:
    return len(os.path.commonprefix([first, second]))
