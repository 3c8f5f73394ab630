"""verl's FSDP engine, with the log-probs of a move taken among the legal ones, as they were when it was sampled."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from tensordict import TensorDict
from torch.nn.utils.rnn import pad_sequence
from verl.utils import tensordict_utils as tu
from verl.workers.engine.fsdp import FSDPEngineWithLMHead

from verl_arena.plugins.names import FORKS, UNEVENNESS

_NO_TOKEN = -1


def fork_cell(allowed: Mapping[int, Sequence[int]], copies: int = 1) -> list[int]:
    """A row's entry in the column: how many rows it stands for, and then each fork's place, size and tokens."""
    return [copies, *(number for place, tokens in allowed.items() for number in (place, len(tokens), *tokens))]


@dataclass(frozen=True)
class Forks:
    """The places in a micro-batch at which a token was drawn from among a few. Each tensor has an entry for each."""

    rows: torch.Tensor
    places: torch.Tensor
    """In the row's response."""
    positions: torch.Tensor
    """In the row's input, of the token whose logits decide."""
    copies: torch.Tensor
    allowed: torch.Tensor

    @classmethod
    def of(cls, batch: TensorDict) -> "Forks | None":
        if FORKS not in batch.keys():  # noqa: SIM118 - a TensorDict iterates over rows
            return None
        cells = [cell.tolist() for cell in batch[FORKS].unbind()]
        found = [(row, place, cell[0], tokens) for row, cell in enumerate(cells) for place, tokens in _read(cell)]
        device = batch["input_ids"].device
        rows, places, copies = (torch.tensor([fork[n] for fork in found], device=device).long() for n in range(3))
        # A micro-batch without a fork still needs the same outputs as the others.
        tokens = [torch.tensor(fork[3]) for fork in found] or [torch.tensor([0])]
        allowed = pad_sequence(tokens, batch_first=True, padding_value=_NO_TOKEN)[: len(found)].to(device)
        prompts = batch["input_ids"].offsets().diff() - batch["responses"].offsets().diff()
        return cls(rows, places, prompts[rows] + places - 1, copies, allowed)

    def legal_logits(self, logits: torch.Tensor, *index: torch.Tensor) -> torch.Tensor:
        """`index` finds each fork's logits in all but the last dimension."""
        where = (*(part[:, None] for part in index), self.allowed.clamp(min=0))
        return logits[where].float()

    def renormalise(self, outputs: dict[str, Any], legal_logits: torch.Tensor, batch: TensorDict) -> dict[str, Any]:
        ids = batch["input_ids"]
        flat = ids.offsets()[self.rows] + self.positions
        is_legal = self.allowed != _NO_TOKEN
        temperatures = torch.as_tensor(batch["temperature"], device=flat.device).expand(len(batch))[self.rows]
        scaled = (legal_logits / temperatures[:, None]).masked_fill(~is_legal, -torch.inf)
        log_probs = scaled.log_softmax(-1).masked_fill(~is_legal, 0.0)
        at_forks = {
            "log_probs": (log_probs * (self.allowed == ids.values()[flat + 1, None])).sum(-1),
            "entropy": -(log_probs.exp() * log_probs).sum(-1),
        }

        def placed(column: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
            return torch.nested.nested_tensor_from_jagged(column.float().index_copy(0, flat, values), ids.offsets())

        changed = {name: placed(outputs[name].values(), own) for name, own in at_forks.items() if name in outputs}
        if torch.is_grad_enabled():
            counts = is_legal.sum(-1)
            from_even = -log_probs.sum(-1) / counts - counts.log()
            changed[UNEVENNESS] = placed(torch.zeros_like(ids.values()), from_even * self.copies)
        return outputs | changed


class MovesEngine(FSDPEngineWithLMHead):
    def prepare_model_outputs(
        self, output: Any, output_args: dict[str, Any], micro_batch: TensorDict, logits_processor_func: Any
    ) -> dict[str, torch.Tensor]:
        forks = Forks.of(micro_batch)
        if not forks:
            return super().prepare_model_outputs(output, output_args, micro_batch, logits_processor_func)
        index = forks.rows, forks.positions
        if tu.get_non_tensor_data(micro_batch, "use_remove_padding", True):
            index = torch.zeros_like(forks.rows), micro_batch["input_ids"].offsets()[forks.rows] + forks.positions
        # Before verl's step, which may scale the logits in place.
        legal = forks.legal_logits(output.logits, *index)
        outputs = super().prepare_model_outputs(output, output_args, micro_batch, logits_processor_func)
        return forks.renormalise(outputs, legal, micro_batch)


def _read(cell: list[int]) -> Iterator[tuple[int, list[int]]]:
    start = 1
    while start < len(cell):
        place, size = cell[start : start + 2]
        start += 2 + size
        yield place, cell[start - size : start]
