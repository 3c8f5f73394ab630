"""A batching sampler on transformers that serves every policy at once."""

import asyncio
import random
import threading
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import psutil
import torch
from transformers import AutoModelForCausalLM

from verl_arena.errors import ArenaError
from verl_arena.models.settings import ModelSettings, load_tokenizer
from verl_arena.policies.adapters import Adapter
from verl_arena.samplers.embedded.choice import choose
from verl_arena.samplers.embedded.kv_store import ATTENTION, KVStore
from verl_arena.samplers.embedded.lora import LoraRows
from verl_arena.samplers.embedded.packed import native_precision, pack_linear_layers
from verl_arena.samplers.embedded.prefixes import Fill, plan_fills
from verl_arena.sampling import Completion, Sampling
from verl_arena.utils.threads import in_passing_thread

_PREFILL_TOKENS = 2048
_GATHER_SECONDS = 0.002
_CACHE_SHARE = 0.9
"""Of the memory that the weights leave. The rest is for the passes themselves."""


@dataclass(eq=False)
class _Row:
    policy: str
    prompt: tuple[int, ...]
    sampling: Sampling
    rng: random.Random
    result: Future[Completion] = field(default_factory=Future)
    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)

    @property
    def length(self) -> int:
        return len(self.prompt) + len(self.ids)

    @property
    def longest(self) -> int:
        """What the row may grow to."""
        return len(self.prompt) + self.sampling.max_tokens


@dataclass(eq=False)
class _Branch:
    """Rows with the same policy, prompt and answer so far. They have one slot in the cache, and one row in a pass."""

    rows: list[_Row]
    first_logits: torch.Tensor | None = None
    """Kept so that a later request with the same prompt needs no prefill."""

    @property
    def lead(self) -> _Row:
        return self.rows[0]


def device_memory(device: str) -> int:
    return psutil.virtual_memory().total if device == "cpu" else torch.cuda.get_device_properties(device).total_memory


def _load(settings: ModelSettings, device: str, dtype: str) -> Any:
    model = AutoModelForCausalLM.from_pretrained(
        settings.path,
        dtype=native_precision(device) if dtype == "auto" else getattr(torch, dtype),
        attn_implementation=ATTENTION,
        trust_remote_code=settings.trust_remote_code,
    )
    layers = set(getattr(model.config.get_text_config(), "layer_types", None) or ())
    if layers - {"full_attention", "sliding_attention"} or not model.is_backend_compatible():
        raise ArenaError(f"The embedded sampler runs plain attention models only. Use vLLM for {settings.path}.")
    return model.to(device).eval()


@torch.inference_mode()
def _cache_bytes_a_token(model: Any) -> int:
    store = KVStore(model.device, capacity=1)
    token = torch.zeros(1, 1, dtype=torch.long, device=model.device)
    store.reserve(1, 1)
    model(input_ids=token, position_ids=store.begin_prefill([Fill(slot=0, length=1)]), use_cache=False, kv_store=store)
    return store.bytes


class EmbeddedSampler:
    """Requests join the running batch as they arrive and leave it as they finish.

    What the rows of one policy have in common is computed once: a prefix of their prompts, and their answers for as
    long as those agree.
    """

    def __init__(
        self,
        model: ModelSettings,
        device: str = "cpu",
        dtype: str = "float32",
        max_rows: int = 64,
        memory: float | None = None,
    ) -> None:
        """`memory` is the bytes that the weights and the cache may take together; by default, half the device's."""
        self._tokenizer = load_tokenizer(model)
        self.model = in_passing_thread(lambda: _load(model, device, dtype))
        self._memory = device_memory(device) / 2 if memory is None else memory
        room = max(0.0, self._memory - self.model.get_memory_footprint()) * _CACHE_SHARE
        self.capacity = int(room / in_passing_thread(lambda: _cache_bytes_a_token(self.model)))
        """The tokens that the cache can hold."""
        in_passing_thread(lambda: pack_linear_layers(self.model))
        ends = self.model.generation_config.eos_token_id
        self._ends = {self._tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        self._vocabulary = len(self._tokenizer)
        self._max_rows = max_rows
        self._lora = LoraRows(self.model)
        self._lock = threading.Lock()
        self._busy = False
        self._waiting: deque[_Row] = deque()
        self._branches: list[_Branch] = []
        """By slot."""
        self._store = self._empty_store()

    def load_adapter(self, policy: str, adapter: Adapter) -> None:
        """Add or replace a policy. Call it between batches."""
        in_passing_thread(lambda: self._lora.load(policy, adapter))

    async def generate(self, policy: str, prompt_ids: Sequence[int], sampling: Sampling, seed: int) -> Completion:
        if policy not in self._lora:
            raise ArenaError(f"The sampler holds no policy {policy!r}.")
        row = _Row(policy, tuple(prompt_ids), sampling, random.Random(seed))
        if row.longest > self.capacity:
            raise ArenaError(
                f"A prompt and its answer may take {row.longest:,} tokens, and beside the weights the sampler's "
                f"{self._memory / 2**30:.1f} GiB hold {self.capacity:,}. Raise "
                "actor_rollout_ref.rollout.gpu_memory_utilization, or lower data.max_response_length."
            )
        with self._lock:
            self._waiting.append(row)
            if not self._busy:
                self._busy = True
                threading.Thread(target=self._serve).start()
        return await asyncio.wrap_future(row.result)

    @torch.inference_mode()
    def _serve(self) -> None:
        # A group's requests arrive one by one, and are cheaper together.
        seen = 0
        while seen < len(self._waiting) < self._max_rows:
            seen = len(self._waiting)
            time.sleep(_GATHER_SECONDS)
        # Not a daemon thread, since one that is killed inside torch aborts the process.
        while threading.main_thread().is_alive():
            with self._lock:
                arrivals = self._take_arrivals()
                if not arrivals and not self._rows:
                    self._store = self._empty_store()
                    self._busy = False
                    return
            arrivals = [row for row in arrivals if row.result.set_running_or_notify_cancel()]
            try:
                if arrivals:
                    self._admit(arrivals)
                if self._rows:
                    self._decode()
            except Exception as error:
                for row in {*self._rows, *arrivals}:
                    if not row.result.done():
                        row.result.set_exception(error)
                self._branches = []
                self._store = self._empty_store()

    @property
    def _rows(self) -> list[_Row]:
        return [row for branch in self._branches for row in branch.rows]

    def _empty_store(self) -> KVStore:
        return KVStore(self.model.device, self.capacity)

    def _take_arrivals(self) -> list[_Row]:
        """Waiting rows in their order, while the cache would hold the batch even if no answer ended early."""
        arrivals: list[_Row] = []
        running = self._rows
        longest = max((row.longest for row in running), default=0)
        while self._waiting:
            rows = len(running) + len(arrivals) + 1
            longest = max(longest, self._waiting[0].longest)
            if rows > self._max_rows or rows * longest > self.capacity:
                break
            arrivals.append(self._waiting.popleft())
        return arrivals

    def _admit(self, arrivals: list[_Row]) -> None:
        alike: dict[tuple[str, tuple[int, ...]], list[_Row]] = {}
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
                self._store.copy(fill.donor, fill.slot, fill.length)
                self._branches[fill.slot].first_logits = self._branches[fill.donor].first_logits

        self._lora.select([policy])
        while needed:
            ids: list[int] = []
            fills, ends = [], []
            while needed and len(ids) < _PREFILL_TOKENS:
                fills.append(needed.pop(0))
                ids += prompts[fills[-1].slot][fills[-1].shared :]
                ends.append(len(ids) - 1)
            logits = self._forward([ids], self._store.begin_prefill(fills), torch.tensor(ends))[0]
            for fill, first_logits in zip(fills, logits, strict=True):
                self._branches[fill.slot].first_logits = first_logits

    def _decode(self) -> None:
        self._reserve()
        leads = [branch.lead for branch in self._branches]
        self._lora.select([row.policy for row in leads])
        positions = self._store.begin_decode([row.length - 1 for row in leads])
        self._advance(list(self._branches), self._forward([row.ids[-1:] for row in leads], positions, 1)[:, 0])

    def _reserve(self) -> None:
        """A slot for each row, since the next token may part them all."""
        rows = self._rows
        self._store.reserve(len(rows), max(row.length for row in rows))

    def _forward(self, ids: list[list[int]], positions: torch.Tensor, keep: int | torch.Tensor) -> torch.Tensor:
        output = self.model(
            input_ids=torch.tensor(ids, device=self.model.device),
            position_ids=positions,
            use_cache=False,
            logits_to_keep=keep,
            kv_store=self._store,
        )
        # Some models have more output rows than tokens. As in verl's vLLM server, those are never sampled.
        return output.logits[..., : self._vocabulary]

    def _advance(self, branches: list[_Branch], logits: torch.Tensor) -> None:
        """Give each row of these branches its next token. Finished rows leave, and those that differ now part."""
        alike: dict[Sampling, list[tuple[int, _Row]]] = {}
        for index, branch in enumerate(branches):
            for row in branch.rows:
                alike.setdefault(row.sampling, []).append((index, row))
        for sampling, members in alike.items():
            indexes = [index for index, _ in members]
            own = logits if indexes == list(range(len(logits))) else logits[indexes]
            tokens, logprobs = choose(own, sampling, [row.rng.random() for _, row in members])
            for (_, row), token, logprob in zip(members, tokens, logprobs, strict=True):
                row.ids.append(token)
                row.logprobs.append(logprob)
        for branch in reversed(branches):
            self._regroup(branch)

    def _regroup(self, branch: _Branch) -> None:
        by_token: dict[int, list[_Row]] = {}
        for row in branch.rows:
            stopped = self._stopped(row)
            if stopped or len(row.ids) >= row.sampling.max_tokens:
                row.result.set_result(Completion(row.ids, row.logprobs, truncated=not stopped))
            else:
                by_token.setdefault(row.ids[-1], []).append(row)

        slot = self._branches.index(branch)
        if not by_token:
            last = self._branches.pop()
            if last is not branch:
                self._store.copy(len(self._branches), slot, last.lead.length)
                self._branches[slot] = last
            return
        branch.rows, *parted = by_token.values()
        for rows in parted:
            self._store.copy(slot, len(self._branches), branch.lead.length)
            self._branches.append(_Branch(rows, branch.first_logits))

    def _stopped(self, row: _Row) -> bool:
        if row.ids[-1] in self._ends:
            return True
        if not row.sampling.stop:
            return False
        # A token is at least one byte, so a stop string that has just been completed lies within this tail.
        tail = self._tokenizer.decode(row.ids[-1 - max(len(stop.encode()) for stop in row.sampling.stop) :])
        return any(stop in tail for stop in row.sampling.stop)
