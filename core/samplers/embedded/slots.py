"""The fast batch, for models that mix tokens by attention alone. Rows join as they arrive and leave as they end.

What the rows of one policy have in common is computed once: a prefix of their prompts, and their answers for as long
as those agree.
"""

from collections import deque
from dataclasses import dataclass
from typing import Any

import torch

from verl_arena.samplers.embedded.kv_store import KVStore
from verl_arena.samplers.embedded.lora import LoraRows
from verl_arena.samplers.embedded.prefixes import Fill, plan_fills
from verl_arena.samplers.embedded.rows import Row, Writer

_PREFILL_TOKENS = 2048


@dataclass(eq=False)
class _Branch:
    """Rows with the same policy, prompt and answer so far. They have one slot in the cache, and one row in a pass."""

    rows: list[Row]
    first_logits: torch.Tensor | None = None
    """Kept so that a later request with the same prompt needs no prefill."""

    @property
    def lead(self) -> Row:
        return self.rows[0]


class SlotBatch:
    def __init__(self, model: Any, lora: LoraRows, writer: Writer, max_rows: int, room: float) -> None:
        """`room` is the bytes that the cache may take."""
        self._model, self._lora, self._writer = model, lora, writer
        self._max_rows = max_rows
        self.capacity = int(room / _cache_bytes_a_token(model))
        """The tokens that the cache can hold."""
        self.clear()

    @property
    def rows(self) -> list[Row]:
        return [row for branch in self._branches for row in branch.rows]

    def clear(self) -> None:
        self._branches: list[_Branch] = []
        """By slot."""
        self.store = KVStore(self._model.device, self.capacity)

    def take(self, waiting: deque[Row]) -> list[Row]:
        """Waiting rows in their order, while the cache would hold the batch even if no answer ended early."""
        arrivals: list[Row] = []
        running = self.rows
        longest = max((row.longest for row in running), default=0)
        while waiting:
            rows = len(running) + len(arrivals) + 1
            longest = max(longest, waiting[0].longest)
            if rows > self._max_rows or rows * longest > self.capacity:
                break
            arrivals.append(waiting.popleft())
        return arrivals

    def step(self, arrivals: list[Row]) -> None:
        if arrivals:
            self._admit(arrivals)
        if self._branches:
            self._decode()

    def _admit(self, arrivals: list[Row]) -> None:
        alike: dict[tuple[str, tuple[int, ...]], list[Row]] = {}
        for row in arrivals:
            alike.setdefault((row.policy, row.prompt), []).append(row)
        first = len(self._branches)
        newcomers = [_Branch(rows) for rows in alike.values()]
        self._branches += newcomers
        self._reserve()
        for policy in dict.fromkeys(row.policy for row in arrivals):
            self._prefill(policy, first)
        self._advance(newcomers, torch.stack([branch.first_logits for branch in newcomers]))

    def _prefill(self, policy: str, first: int) -> None:
        """Fill the policy's slots from `first` on."""
        prompts = {slot: b.lead.prompt for slot, b in enumerate(self._branches) if b.lead.policy == policy}
        cached = {slot: prompt for slot, prompt in prompts.items() if slot < first}
        needed = []
        for fill in plan_fills(cached, {slot: prompt for slot, prompt in prompts.items() if slot >= first}):
            if fill.shared < fill.length:
                needed.append(fill)
            else:
                self.store.copy(fill.donor, fill.slot, fill.length)
                self._branches[fill.slot].first_logits = self._branches[fill.donor].first_logits

        self._lora.select([policy])
        while needed:
            ids: list[int] = []
            fills, ends = [], []
            while needed and len(ids) < _PREFILL_TOKENS:
                fills.append(needed.pop(0))
                ids += prompts[fills[-1].slot][fills[-1].shared :]
                ends.append(len(ids) - 1)
            logits = self._forward([ids], self.store.begin_prefill(fills), torch.tensor(ends))[0]
            for fill, first_logits in zip(fills, logits, strict=True):
                self._branches[fill.slot].first_logits = first_logits

    def _decode(self) -> None:
        self._reserve()
        leads = [branch.lead for branch in self._branches]
        self._lora.select([row.policy for row in leads])
        positions = self.store.begin_decode([row.length - 1 for row in leads])
        self._advance(list(self._branches), self._forward([row.ids[-1:] for row in leads], positions, 1)[:, 0])

    def _reserve(self) -> None:
        """A slot for each row that may go on, since the next token may part them all."""
        slots = sum(max(1, sum(row.length + 1 < row.longest for row in branch.rows)) for branch in self._branches)
        self.store.reserve(slots, max(row.length for row in self.rows))

    def _forward(self, ids: list[list[int]], positions: torch.Tensor, keep: int | torch.Tensor) -> torch.Tensor:
        inputs = torch.tensor(ids, device=self._model.device)
        return self._model(
            input_ids=inputs, position_ids=positions, use_cache=False, logits_to_keep=keep, kv_store=self.store
        ).logits

    def _advance(self, branches: list[_Branch], logits: torch.Tensor) -> None:
        """Give each row of these branches its next token. Finished rows leave, and those that differ now part."""
        self._writer.advance([(index, row) for index, branch in enumerate(branches) for row in branch.rows], logits)
        for branch in reversed(branches):
            self._regroup(branch)

    def _regroup(self, branch: _Branch) -> None:
        by_token: dict[int, list[Row]] = {}
        for row in branch.rows:
            if not row.result.done():
                by_token.setdefault(row.ids[-1], []).append(row)

        slot = self._branches.index(branch)
        if not by_token:
            last = self._branches.pop()
            if last is not branch:
                self.store.copy(len(self._branches), slot, last.lead.length)
                self._branches[slot] = last
            return
        branch.rows, *parted = by_token.values()
        for rows in parted:
            self.store.copy(slot, len(self._branches), branch.lead.length)
            self._branches.append(_Branch(rows, branch.first_logits))


@torch.inference_mode()
def _cache_bytes_a_token(model: Any) -> int:
    store = KVStore(model.device, capacity=1)
    token = torch.zeros(1, 1, dtype=torch.long, device=model.device)
    store.reserve(1, 1)
    model(input_ids=token, position_ids=store.begin_prefill([Fill(slot=0, length=1)]), use_cache=False, kv_store=store)
    return store.bytes
