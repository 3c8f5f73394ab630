"""verl's FSDP engine, with the log-probs of a move taken among the legal ones, as they were when it was sampled."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from tensordict import TensorDict
from torch.nn.utils.rnn import pad_sequence
from verl.utils import tensordict_utils as tu
from verl.workers.engine.fsdp import FSDPEngineWithLMHead

from verl_arena.plugins.names import KL_TO_UNIFORM, LEGAL

_NO_TOKEN = -1


def legal_cell(legal: Mapping[int, Sequence[int]], copies: int = 1) -> list[int]:
    """Encode a row's legal tokens: how many rows it stands for, and then each position, its count and its tokens."""
    return [copies, *(number for position, tokens in legal.items() for number in (position, len(tokens), *tokens))]


@dataclass(frozen=True)
class Constraints:
    """The positions in a micro-batch at which a token was drawn among legal ones. Each tensor has an entry for each."""

    rows: torch.Tensor
    in_response: torch.Tensor
    """The position of the drawn token in the row's response."""
    in_input: torch.Tensor
    """The position in the row's input whose logits decide."""
    copies: torch.Tensor
    legal: torch.Tensor

    @classmethod
    def of(cls, batch: TensorDict) -> "Constraints | None":
        if LEGAL not in batch.keys():  # noqa: SIM118 - a TensorDict iterates over rows
            return None
        cells = [cell.tolist() for cell in batch[LEGAL].unbind()]
        found = [(row, at, cell[0], tokens) for row, cell in enumerate(cells) for at, tokens in _read(cell)]
        device = batch["input_ids"].device
        rows, in_response, copies = (torch.tensor([one[n] for one in found], device=device).long() for n in range(3))
        # A micro-batch without a constraint still needs the same outputs as the others.
        tokens = [torch.tensor(one[3]) for one in found] or [torch.tensor([0])]
        legal = pad_sequence(tokens, batch_first=True, padding_value=_NO_TOKEN)[: len(found)].to(device)
        prompts = batch["input_ids"].offsets().diff() - batch["responses"].offsets().diff()
        return cls(rows, in_response, prompts[rows] + in_response - 1, copies, legal)

    def legal_logits(self, logits: torch.Tensor, *index: torch.Tensor) -> torch.Tensor:
        """`index` finds each position's logits in all but the last dimension."""
        where = (*(part[:, None] for part in index), self.legal.clamp(min=0))
        return logits[where].float()

    def renormalise(self, outputs: dict[str, Any], legal_logits: torch.Tensor, batch: TensorDict) -> dict[str, Any]:
        """Replace the log-probs and the entropy at these positions by those of the legal tokens alone."""
        ids = batch["input_ids"]
        flat = ids.offsets()[self.rows] + self.in_input
        is_legal = self.legal != _NO_TOKEN
        temperatures = torch.as_tensor(batch["temperature"], device=flat.device).expand(len(batch))[self.rows]
        scaled = (legal_logits / temperatures[:, None]).masked_fill(~is_legal, -torch.inf)
        log_probs = scaled.log_softmax(-1).masked_fill(~is_legal, 0.0)
        constrained = {
            "log_probs": (log_probs * (self.legal == ids.values()[flat + 1, None])).sum(-1),
            "entropy": -(log_probs.exp() * log_probs).sum(-1),
        }

        def placed(column: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
            return torch.nested.nested_tensor_from_jagged(column.float().index_copy(0, flat, values), ids.offsets())

        changed = {name: placed(outputs[name].values(), new) for name, new in constrained.items() if name in outputs}
        if torch.is_grad_enabled():
            counts = is_legal.sum(-1)
            divergence = -log_probs.sum(-1) / counts - counts.log()
            changed[KL_TO_UNIFORM] = placed(torch.zeros_like(ids.values()), divergence * self.copies)
        return outputs | changed


class MovesEngine(FSDPEngineWithLMHead):
    def prepare_model_outputs(
        self, output: Any, output_args: dict[str, Any], micro_batch: TensorDict, logits_processor_func: Any
    ) -> dict[str, torch.Tensor]:
        constraints = Constraints.of(micro_batch)
        if not constraints:
            return super().prepare_model_outputs(output, output_args, micro_batch, logits_processor_func)
        rows, positions = constraints.rows, constraints.in_input
        if tu.get_non_tensor_data(micro_batch, "use_remove_padding", True):
            rows, positions = torch.zeros_like(rows), micro_batch["input_ids"].offsets()[rows] + positions
        # This comes before verl's step, which may scale the logits in place.
        legal = constraints.legal_logits(output.logits, rows, positions)
        outputs = super().prepare_model_outputs(output, output_args, micro_batch, logits_processor_func)
        return constraints.renormalise(outputs, legal, micro_batch)


def _read(cell: list[int]) -> Iterator[tuple[int, list[int]]]:
    start = 1
    while start < len(cell):
        position, size = cell[start : start + 2]
        start += 2 + size
        yield position, cell[start - size : start]
