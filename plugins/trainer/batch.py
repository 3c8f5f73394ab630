"""Samples as the TensorDict that verl's workers read. Every pass and every update gets its batch from here."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from verl.utils import tensordict_utils as tu
from verl.utils.seqlen_balancing import calculate_workload, get_seqlen_balanced_partitions
from verl.workers.utils.padding import no_padding_2_padding

from verl_arena.models.prefix_tree import shares
from verl_arena.plugins.jagged import jagged
from verl_arena.plugins.names import LEGAL
from verl_arena.plugins.targets import legal_cell
from verl_arena.training.samples import Sample


def build_batch(samples: Sequence[Sample], **flags: Any) -> TensorDict:
    """Only the columns whose lengths verl reads are nested, since verl spends time on each row of those."""
    mask = padded([sample.mask for sample in samples])
    columns = {
        "prompts": jagged([sample.prompt_ids for sample in samples]),
        "responses": jagged([sample.ids for sample in samples]),
        "input_ids": jagged([sample.prompt_ids + sample.ids for sample in samples]),
        "position_ids": jagged([range(sample.length) for sample in samples]),
        "response_mask": mask,
        "loss_mask": mask,
        "rollout_log_probs": padded([sample.logprobs for sample in samples]),
        "advantages": padded([sample.advantages for sample in samples]),
    }
    for name in samples[0].extras:
        columns[name] = padded([sample.extras[name] for sample in samples])
    if any(sample.legal for sample in samples):
        columns[LEGAL] = jagged([legal_cell(sample.legal, sample.copies) for sample in samples])

    temperatures = [sample.temperature for sample in samples]
    if len(set(temperatures)) == 1:
        # verl's fused kernels, for sequence parallelism, take no column.
        flags["temperature"] = temperatures[0]
    else:
        columns["temperature"] = torch.tensor(temperatures)
    batch = TensorDict(columns, batch_size=len(samples))
    tu.assign_non_tensor(batch, max_response_len=mask.shape[1], **flags)
    return batch


def balanced(samples: Sequence[Sample], ranks: int, rows_multiple: int) -> list[Sample]:
    """Order the samples so that equal runs of them give the ranks equal work. Padding rows fill up the runs."""
    padding = [_padding_like(samples[0]) for _ in range(-len(samples) % (ranks * rows_multiple))]
    rows = [*samples, *padding]
    if ranks == 1:
        return rows
    work = calculate_workload(torch.tensor([row.length for row in rows]))
    partitions = get_seqlen_balanced_partitions(work.tolist(), ranks, equal_size=True)
    return [rows[index] for partition in partitions for index in partition]


def balanced_by_prefix(samples: Sequence[Sample], ranks: int) -> list[Sample]:
    """As `balanced`, with samples that share a prefix kept on one rank. Padding rows then cost next to nothing."""
    if ranks == 1:
        return list(samples)
    runs = shares([np.array(sample.prompt_ids + sample.ids) for sample in samples], ranks)
    longest = max(map(len, runs))
    rows = []
    for run in runs:
        rows += [samples[index] for index in run]
        rows += [_padding_like(samples[0]) for _ in range(longest - len(run))]
    return rows


def padded(rows: Sequence[np.ndarray]) -> torch.Tensor:
    """Stack rows of any lengths, with zeros on the right."""
    values = np.concatenate(rows)
    lengths = np.array([len(row) for row in rows])
    table = np.zeros((len(rows), lengths.max()), dtype=values.dtype)
    table[np.arange(lengths.max()) < lengths[:, None]] = values
    return torch.from_numpy(table)


def store_column(samples: Sequence[Sample], name: str, column: torch.Tensor) -> None:
    """Give each sample its row of a padded column, as an extra."""
    for sample, row in zip(samples, column.float().numpy(), strict=True):
        sample.extras[name] = row[: len(sample.ids)]


def store_output(samples: Sequence[Sample], name: str, output: torch.Tensor, batch: TensorDict) -> None:
    """Give each sample its part of a model's output, which has a value for every token of the batch."""
    store_column(samples, name, no_padding_2_padding(output, batch))


def _padding_like(sample: Sample) -> Sample:
    """Make the shortest row that has the sample's columns. It carries no loss."""
    zero = np.zeros(1, dtype=np.float32)
    token = sample.prompt_ids[:1]
    extras = dict.fromkeys(sample.extras, zero)
    return Sample(token, token, zero.astype(bool), zero, zero, sample.temperature, extras=extras)
