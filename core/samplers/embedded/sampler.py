"""A batching sampler on transformers that serves all of one model's policies at once."""

import asyncio
import random
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence

import psutil
import torch
from transformers.utils.logging import disable_progress_bar

from verl_arena.errors import ArenaError
from verl_arena.models.attention import avoid_cudnn_attention
from verl_arena.models.families import load_model, load_shape, mixes_by_attention_alone, needs_eager, require_cache
from verl_arena.models.settings import ModelSettings, load_tokenizer
from verl_arena.policies.adapters import Adapter
from verl_arena.samplers.embedded.cohorts import CohortBatch
from verl_arena.samplers.embedded.given import Given, GivenTokens
from verl_arena.samplers.embedded.kv_store import ATTENTION, KVStore
from verl_arena.samplers.embedded.lora import LoraRows
from verl_arena.samplers.embedded.packed import native_precision, pack_linear_layers
from verl_arena.samplers.embedded.rows import Row, Writer
from verl_arena.samplers.embedded.slots import SlotBatch
from verl_arena.types.sampling import Completion, Sampling, token_listener
from verl_arena.utils.threads import in_passing_thread

_GATHER_SECONDS = 0.002
_CACHE_SHARE = 0.9
"""Of the memory that the weights leave. The rest is for the passes themselves."""


def device_memory(device: str) -> int:
    return psutil.virtual_memory().total if device == "cpu" else torch.cuda.get_device_properties(device).total_memory


def local_device() -> tuple[str, str]:
    """Return the device and the dtype for a command that loads models by itself, and hide transformers' own bar."""
    disable_progress_bar()
    return ("cuda", "bfloat16") if torch.cuda.is_available() else ("cpu", "float32")


class EmbeddedSampler:
    def __init__(
        self,
        model: ModelSettings,
        device: str = "cpu",
        dtype: str = "float32",
        max_rows: int = 64,
        memory: float | None = None,
        longest: int | None = None,
        replaceable: bool = False,
    ) -> None:
        """`memory` is the bytes that the weights and the cache may take together; by default, half the device's.

        `longest` is the most that a prompt and its answer will come to. `replaceable` allows `load_weights`.
        """
        shape = load_shape(model, "actor_rollout_ref.model.path")
        require_cache(shape)
        avoid_cudnn_attention()
        fast = mixes_by_attention_alone(shape, longest)
        options = {
            "dtype": native_precision(device) if dtype == "auto" else getattr(torch, dtype),
            "attn_implementation": ATTENTION if fast else "eager" if needs_eager(shape) else None,
        }
        self.model = in_passing_thread(lambda: load_model(model, **options).to(device).eval())
        self._memory = device_memory(device) / 2 if memory is None else memory
        room = max(0.0, self._memory - self.model.get_memory_footprint()) * _CACHE_SHARE
        self._lora = LoraRows(self.model)
        self._writer = Writer(load_tokenizer(model), self.model)
        kind = SlotBatch if fast else CohortBatch
        self._batch: SlotBatch | CohortBatch
        self._batch = in_passing_thread(lambda: kind(self.model, self._lora, self._writer, max_rows, room))
        self.capacity = self._batch.capacity
        """The tokens that the cache can hold."""
        if fast and not replaceable:
            in_passing_thread(lambda: pack_linear_layers(self.model))
        self._max_rows = max_rows
        self._lock = threading.Lock()
        self._busy = False
        self._waiting: deque[Row] = deque()
        self._to_score: list[Given] = []

    def load_adapter(self, policy: str, adapter: Adapter) -> None:
        """Add or replace a policy. Call it between batches."""
        in_passing_thread(lambda: self._lora.load(policy, adapter))

    def drop_adapter(self, policy: str) -> None:
        del self._lora.factors[policy]

    def load_weights(self, weights: Mapping[str, torch.Tensor]) -> None:
        """Replace some of the model's own. Call it between batches."""

        def load() -> None:
            for name, weight in weights.items():
                self.model.get_parameter(name).data.copy_(weight)

        in_passing_thread(load)

    def answer_as(self, policy: str) -> None:
        """The model's own weights are this policy's from now on, and the sampler holds no other."""
        self._lora.factors = {policy: {}}

    @property
    def policies(self) -> list[str]:
        return list(self._lora.factors)

    async def generate(self, policy: str, prompt_ids: Sequence[int], sampling: Sampling, seed: int) -> Completion:
        row = Row(policy, tuple(prompt_ids), sampling, random.Random(seed), listener=token_listener.get())
        self._check(policy, row.longest)
        with self._lock:
            self._waiting.append(row)
            self._start_serving()
        try:
            return await asyncio.wrap_future(row.result)
        finally:
            row.abandoned = True

    async def logprobs(self, policy: str, prompt_ids: Sequence[int], ids: Sequence[int]) -> list[float]:
        given = Given(policy, tuple(prompt_ids), tuple(ids))
        self._check(policy, len(prompt_ids) + len(ids))
        with self._lock:
            self._to_score.append(given)
            self._start_serving()
        return await asyncio.wrap_future(given.result)

    def _check(self, policy: str, tokens: int) -> None:
        if policy not in self._lora.factors:
            raise ArenaError(f"The sampler holds no policy {policy!r}.")
        if tokens > self.capacity:
            raise ArenaError(
                f"A prompt and its answer may take {tokens:,} tokens, but after loading the weights, the sampler's "
                f"{self._memory / 2**30:.1f} GiB hold {self.capacity:,}. Raise "
                "actor_rollout_ref.rollout.gpu_memory_utilization, or lower data.max_response_length."
            )

    def _start_serving(self) -> None:
        """Call it with the lock held."""
        if not self._busy:
            self._busy = True
            threading.Thread(target=self._serve).start()

    @torch.inference_mode()
    def _serve(self) -> None:
        batch = self._batch
        # A group's requests arrive one by one, and are cheaper together.
        seen = 0
        while seen < len(self._waiting) < self._max_rows:
            seen = len(self._waiting)
            time.sleep(_GATHER_SECONDS)
        # Not a daemon thread, since one that is killed inside torch aborts the process.
        while threading.main_thread().is_alive():
            with self._lock:
                arrivals = batch.take(self._waiting)
                to_score = []
                if not arrivals and not batch.rows:
                    # Scoring waits for an empty batch, whose memory it then has.
                    batch.clear()
                    to_score, self._to_score = self._to_score, []
                    if not to_score:
                        self._busy = False
                        return
            if to_score:
                self._score(to_score)
                continue
            arrivals = [row for row in arrivals if row.result.set_running_or_notify_cancel()]
            try:
                batch.step(arrivals)
            except Exception as error:
                for row in {*batch.rows, *arrivals}:
                    if not row.result.done():
                        row.result.set_exception(error)
                batch.clear()

    def _score(self, rows: Sequence[Given]) -> None:
        store = KVStore(self.model.device, self.capacity) if isinstance(self._batch, SlotBatch) else None
        GivenTokens(self.model, self._lora, self._writer.vocabulary, store).score(rows)
