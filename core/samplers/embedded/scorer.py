"""A reward model on transformers."""

import asyncio
import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification

from verl_arena.models.attention import avoid_cudnn_attention
from verl_arena.models.families import load_shape, needs_eager, require_classifier
from verl_arena.models.settings import ModelSettings
from verl_arena.samplers.embedded.packed import native_precision
from verl_arena.settings.rewards import REWARD_MODEL_KEY


class EmbeddedScorer:
    """It scores one conversation at a time, which needs no padding, so no other changes its score."""

    def __init__(self, model: ModelSettings, device: str, dtype: str) -> None:
        """The weights are loaded on first use."""
        self._settings = model
        self._device = device
        self._dtype = native_precision(device) if dtype == "auto" else getattr(torch, dtype)
        self._thread = ThreadPoolExecutor(1)

    async def score(self, ids: Sequence[int]) -> float:
        return await asyncio.wrap_future(self._thread.submit(self._score, list(ids)))

    @torch.inference_mode()
    def _score(self, ids: list[int]) -> float:
        inputs = torch.tensor([ids], device=self._device)
        return float(self._model(input_ids=inputs).logits[0, -1])

    @functools.cached_property
    def _model(self) -> Any:
        key = f"{REWARD_MODEL_KEY}.model_path"
        shape = load_shape(self._settings, key)
        require_classifier(shape, key)
        avoid_cudnn_attention()
        model = AutoModelForSequenceClassification.from_pretrained(
            self._settings.path,
            trust_remote_code=self._settings.trust_remote_code,
            dtype=self._dtype,
            attn_implementation="eager" if needs_eager(shape) else None,
        )
        # With a pad token, transformers reads the last token that is none, and a chat often ends in that very token.
        model.config.get_text_config().pad_token_id = None
        return model.to(self._device).eval()
