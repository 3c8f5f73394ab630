"""What runs inside vLLM's worker processes."""

import os
import pickle
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import torch
from safetensors.torch import load, load_file
from verl.utils.vllm import TensorLoRARequest
from verl.workers.rollout.vllm_rollout.utils import vLLMColocateWorkerExtension
from vllm.config import set_current_vllm_config
from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead
from vllm.model_executor.model_loader.reload import finalize_layerwise_reload, initialize_layerwise_reload

from verl_arena.plugins.rendezvous import open_store
from verl_arena.plugins.rollout.receiving import NODE

IN_MEMORY = "/nonexistent/verl-arena"
"""vLLM wants a path for every adapter. Ours arrive as tensors, and must never be looked for on a disk or a hub."""


class PolicyLoader(vLLMColocateWorkerExtension):
    def __new__(cls, **kwargs: Any) -> Any:
        # This is the only code of ours that vLLM runs before its ranks meet.
        meeting = urlsplit(kwargs["distributed_init_method"])
        if kwargs["rank"] == 0 and meeting.hostname and meeting.port:
            open_store(meeting.hostname, meeting.port)
        return super().__new__(cls, **kwargs)

    def load_policy(self, old_id: int | None, new_id: int, name: str, config: dict[str, Any], weights: bytes) -> None:
        if old_id is not None:
            self.remove_lora(old_id)
        self.add_lora(TensorLoRARequest(name, new_id, IN_MEMORY, peft_config=config, lora_tensors=load(weights)))

    def begin_weights(self) -> None:
        """vLLM's own reload repacks each layer for its kernels once all of that layer's weights have come."""
        with self._model() as model:
            initialize_layerwise_reload(model)

    def load_bucket(self, by_node: bytes) -> None:
        """`by_node` comes pickled from our own server, because vLLM's calls carry only plain types."""
        self._load(pickle.loads(by_node)[os.environ[NODE]].read())

    def load_files(self, folder: str) -> None:
        for file in sorted(Path(folder).glob("*.safetensors")):
            self._load(load_file(file))

    def end_weights(self) -> None:
        with self._model() as model:
            finalize_layerwise_reload(model, self.model_runner.model_config)
            # A tied head gets no weights of its own, so a kernel's packed copy of it would stay as it was.
            for head in (layer for layer in model.modules() if isinstance(layer, ParallelLMHead)):
                head.quant_method.process_weights_after_loading(head)

    def _load(self, weights: Mapping[str, torch.Tensor]) -> None:
        with self._model() as model:
            model.load_weights(sorted(weights.items()))

    @contextmanager
    def _model(self) -> Iterator[Any]:
        runner = self.model_runner
        with set_current_vllm_config(runner.vllm_config), torch.device(runner.device):
            yield runner.get_model()
