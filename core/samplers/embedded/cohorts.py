"""The general batch, on transformers' own cache, for any architecture.

A cohort is one policy's rows whose prompts are equally long. Nothing is padded or packed, so a recurrent layer or a
position encoding sees each row as it would alone.
"""

from collections import deque
from typing import Any

import torch

from verl_arena.samplers.embedded.lora import LoraRows
from verl_arena.samplers.embedded.rows import Row, Writer


class CohortBatch:
    def __init__(self, model: Any, lora: LoraRows, writer: Writer, max_rows: int, room: float) -> None:
        """`room` is the bytes that the cache may take."""
        self._model, self._lora, self._writer = model, lora, writer
        self._max_rows = max_rows
        self.clear()
        self._bytes_a_row, self._bytes_a_token = self._measure_cache()
        self._room = room
        self.capacity = int(max(0.0, room - self._bytes_a_row) / self._bytes_a_token)
        """The tokens that the cache can hold for one row."""

    def clear(self) -> None:
        self.rows: list[Row] = []
        self._cache: Any = None

    def take(self, waiting: deque[Row]) -> list[Row]:
        """Once the last cohort has ended: the oldest row, and those like it that there is room for."""
        if self.rows or not waiting:
            return []
        first = waiting[0]
        cohort: list[Row] = []
        longest = 0
        for row in [row for row in waiting if (row.policy, len(row.prompt)) == (first.policy, len(first.prompt))]:
            longest = max(longest, row.longest)
            size = (len(cohort) + 1) * (self._bytes_a_row + longest * self._bytes_a_token)
            if cohort and (len(cohort) == self._max_rows or size > self._room):
                break
            cohort.append(row)
            waiting.remove(row)
        return cohort

    def step(self, arrivals: list[Row]) -> None:
        if arrivals:
            self.clear()
            self.rows = arrivals
            self._lora.select([arrivals[0].policy])
            places = {prompt: place for place, prompt in enumerate(dict.fromkeys(row.prompt for row in arrivals))}
            self._advance([places[row.prompt] for row in arrivals], self._forward(list(map(list, places))))
        elif self.rows:
            self._advance(list(range(len(self.rows))), self._forward([row.ids[-1:] for row in self.rows]))

    def _forward(self, ids: list[list[int]]) -> torch.Tensor:
        inputs = torch.tensor(ids, device=self._model.device)
        last_only = {"logits_to_keep": 1} if self._model._supports_logits_to_keep() else {}
        output = self._model(input_ids=inputs, past_key_values=self._cache, use_cache=True, **last_only)
        self._cache = output.past_key_values
        return output.logits[:, -1]

    def _advance(self, places: list[int], logits: torch.Tensor) -> None:
        """`places` gives each row's in the logits and in the cache."""
        placed = list(zip(places, self.rows, strict=True))
        self._writer.advance(placed, logits)
        kept = [place for place, row in placed if not row.result.done()]
        self.rows = [row for row in self.rows if not row.result.done()]
        if kept and kept != list(range(len(logits))):
            self._cache.reorder_cache(torch.tensor(kept, device=logits.device))

    @torch.inference_mode()
    def _measure_cache(self) -> tuple[int, int]:
        """The bytes that a row takes whatever its length, and those of each token."""
        sizes = []
        for length in (1, 2):
            self._forward([[0] * length])
            held = [value for layer in self._cache.layers for value in vars(layer).values()]
            sizes.append(sum(value.nbytes for value in held if isinstance(value, torch.Tensor)))
            self.clear()
        a_token = max(1, sizes[1] - sizes[0])
        return max(0, sizes[0] - a_token), a_token
