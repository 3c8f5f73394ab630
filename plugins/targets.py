"""The tokens of a micro-batch that carry loss, with the legal moves among which some of them were drawn."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from tensordict import TensorDict
from torch.nn.utils.rnn import pad_sequence

from verl_arena.models.head import NO_TOKEN, Targets
from verl_arena.plugins.names import LEGAL


def legal_cell(legal: Mapping[int, Sequence[int]], copies: int = 1) -> list[int]:
    """Encode a row's legal tokens: how many rows it stands for, and then each position, its count and its tokens."""
    return [copies, *(number for position, tokens in legal.items() for number in (position, len(tokens), *tokens))]


@dataclass(frozen=True)
class LossTokens:
    """Each tensor has an entry for each token. Those that were drawn among legal ones come last."""

    rows: torch.Tensor
    columns: torch.Tensor
    """The position in its row whose logits predict the token."""
    flat: torch.Tensor
    """That position among the tokens of all rows, which is where verl expects the log-prob."""
    tokens: torch.Tensor
    temperatures: torch.Tensor
    copies: torch.Tensor
    """How many equal rows a constrained token's row stands for. It is 0 for the other tokens."""
    legal: torch.Tensor

    @classmethod
    def of(cls, batch: TensorDict) -> "LossTokens":
        cells = [cell.tolist() for cell in batch[LEGAL].unbind()] if LEGAL in batch.keys() else []  # noqa: SIM118
        moves = [(row, at, cell[0], tokens) for row, cell in enumerate(cells) for at, tokens in _read(cell)]
        move_rows, move_positions, copies = (torch.tensor([move[n] for move in moves]).long() for n in range(3))
        choices = [torch.tensor(move[3]) for move in moves]
        legal = pad_sequence(choices, True, NO_TOKEN) if moves else torch.zeros(0, 1, dtype=torch.long)

        is_free = batch["loss_mask"].to(torch.bool, copy=True)
        is_free[move_rows, move_positions] = False
        free_rows, free_positions = is_free.nonzero(as_tuple=True)
        rows = torch.cat([free_rows, move_rows])
        columns = batch["prompts"].offsets().diff()[rows] + torch.cat([free_positions, move_positions]) - 1
        ids = batch["input_ids"]
        flat = ids.offsets()[rows] + columns
        temperatures = torch.as_tensor(batch["temperature"], dtype=torch.float32).expand(len(batch))[rows]
        copies = torch.cat([torch.zeros_like(free_rows), copies])
        return cls(rows, columns, flat, ids.values()[flat + 1], temperatures, copies, legal)

    def at(self, positions: torch.Tensor, device: torch.device | str) -> Targets:
        """Make the targets for a model whose input has these tokens' predictors at those positions."""
        return Targets(*(tensor.to(device) for tensor in (positions, self.tokens, self.temperatures, self.legal)))


def _read(cell: list[int]) -> Iterator[tuple[int, list[int]]]:
    start = 1
    while start < len(cell):
        position, size = cell[start : start + 2]
        start += 2 + size
        yield position, cell[start - size : start]
