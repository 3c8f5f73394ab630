"""Token sequences laid out as a tree, so that a model passes over a prefix that they share only once."""

import bisect
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

KEYS_A_TOKEN = 4
"""Attention gathers a shared key once for each branch. A pass gathers at most this many times its limit in tokens."""
_PAIRS_A_TOKEN = 12_288
"""So many pairs of a query and a key cost as much as a token's way through the linear layers, at a width of 2,048."""


class Branches:
    """A packed row in runs of tokens. Each run ends a sequence, and attends to the keys of that whole sequence.

    It is no dataclass, because FSDP would copy one for every layer.
    """

    def __init__(self, lengths: list[int], paths: list[np.ndarray] | None, device: torch.device | str) -> None:
        """`paths` holds the nodes of each run's sequence. With None, each run is a whole sequence."""
        self.query_lengths = lengths
        self.key_lengths = lengths if paths is None else [len(path) for path in paths]
        self.query_offsets = _offsets(self.query_lengths, device)
        self.key_offsets = _offsets(self.key_lengths, device)
        self.keys: torch.Tensor | None = None
        """The nodes of all paths, if any node is on several."""
        if paths and self.key_lengths != lengths:
            self.keys = torch.from_numpy(np.concatenate(paths)).to(device)

    @classmethod
    def of_packed(cls, position_ids: torch.Tensor) -> "Branches":
        """Find the sequences of a row in which nothing is shared. One starts wherever the position is 0."""
        (positions,) = position_ids
        starts = (positions == 0).nonzero()[:, 0].tolist()
        lengths = [end - start for start, end in itertools.pairwise([*starts, len(positions)])]
        return cls(lengths, None, position_ids.device)


@dataclass(frozen=True)
class PrefixTree:
    """The nodes are in depth-first order."""

    ids: np.ndarray
    positions: np.ndarray
    paths: list[np.ndarray]
    """For each sequence, the node of each of its tokens."""
    added: list[int]
    """For each sequence, how many of those nodes no earlier sequence has."""

    @classmethod
    def of(cls, sequences: Sequence[np.ndarray]) -> "PrefixTree":
        """Each sequence shares what it can with the one before, so those in `sharing_order` share the most."""
        added = added_tokens(sequences)
        ids, positions, paths = [], [], []
        path = np.arange(0)
        size = 0
        for sequence, count in zip(sequences, added, strict=True):
            shared = len(sequence) - count
            path = np.concatenate([path[:shared], np.arange(size, size + count)])
            ids.append(sequence[shared:])
            positions.append(np.arange(shared, len(sequence)))
            paths.append(path)
            size += count
        return cls(np.concatenate(ids), np.concatenate(positions), paths, added)

    def model_inputs(self, device: torch.device | str) -> dict[str, torch.Tensor | Branches]:
        """Return the arguments for a model on one of the packed attentions."""
        lengths = [count for count in self.added if count]
        paths = list(itertools.compress(self.paths, self.added))
        return {
            "input_ids": torch.from_numpy(self.ids)[None].to(device),
            "position_ids": torch.from_numpy(self.positions)[None].to(device),
            "branches": Branches(lengths, paths, device),
        }


def sharing_order(sequences: Sequence[np.ndarray]) -> list[int]:
    """Order the sequences' indexes so that those with a common prefix stand together."""
    return sorted(range(len(sequences)), key=lambda index: sequences[index].tobytes())


def added_tokens(sequences: Sequence[np.ndarray]) -> list[int]:
    """Count each sequence's tokens beyond the prefix that it shares with the one before."""
    pairs = itertools.pairwise([np.arange(0), *sequences])
    return [len(sequence) - _shared_length(previous, sequence) for previous, sequence in pairs]


def passes(sequences: Sequence[np.ndarray], max_tokens: int) -> list[list[int]]:
    """Split the sequences' indexes into runs whose trees have at most so many nodes. A longer sequence is alone."""
    order = sharing_order(sequences)
    runs: list[list[int]] = []
    nodes = keys = 0
    for index, added in zip(order, added_tokens([sequences[index] for index in order]), strict=True):
        length = len(sequences[index])
        nodes += added
        keys += length if added else 0
        if not runs or nodes > max_tokens or keys > KEYS_A_TOKEN * max_tokens:
            runs.append([])
            nodes = keys = length
        runs[-1].append(index)
    return runs


def shares(sequences: Sequence[np.ndarray], ranks: int) -> list[list[int]]:
    """Split the sequences' indexes into a run for each rank, so that the costliest run's tree is as cheap as can be."""
    order = sharing_order(sequences)
    lengths = [len(sequences[index]) for index in order]
    added = added_tokens([sequences[index] for index in order])

    def runs_within(limit: int) -> list[list[int]]:
        runs: list[list[int]] = []
        cost = 0
        for index, length, count in zip(order, lengths, added, strict=True):
            cost += _cost(length) - _cost(length - count)
            if not runs or cost > limit:
                runs.append([])
                cost = _cost(length)
            runs[-1].append(index)
        return runs

    limits = range(_cost(max(lengths)), sum(map(_cost, lengths)) + 1)
    runs = runs_within(limits[bisect.bisect_left(limits, True, key=lambda limit: len(runs_within(limit)) <= ranks)])
    return runs + [[] for _ in range(ranks - len(runs))]


def _cost(length: int) -> int:
    return length * _PAIRS_A_TOKEN + length**2 // 2


def _shared_length(first: np.ndarray, second: np.ndarray) -> int:
    length = min(len(first), len(second))
    differences = np.flatnonzero(first[:length] != second[:length])
    return int(differences[0]) if len(differences) else length


def _offsets(lengths: list[int], device: torch.device | str) -> torch.Tensor:
    return torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32, device=device)
