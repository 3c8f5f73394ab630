"""verl's critic with any attention. Only our own workers import this, so a plain verl run keeps verl's."""

from typing import Any

import torch
from tensordict import TensorDict
from transformers import AutoModelForTokenClassification
from verl.utils.torch_dtypes import PrecisionType
from verl.workers.engine import EngineRegistry
from verl.workers.engine.fsdp.transformer_impl import FSDPEngineWithValueHead

from verl_arena.models.attention import PACKED
from verl_arena.models.prefix_tree import Branches


# verl registers its own for a device alone, and prefers one that also names the vendor.
@EngineRegistry.register(model_type="value_model", backend="fsdp2", device="cuda", vendor=["nvidia", "amd"])
@EngineRegistry.register(model_type="value_model", backend="fsdp2", device="cpu", vendor="cpu")
class ValueEngine(FSDPEngineWithValueHead):
    def prepare_model_inputs(self, micro_batch: TensorDict) -> tuple[dict[str, Any], dict[str, Any]]:
        """Find the packed sequences once, so that no layer waits for the device to do so."""
        inputs, rest = super().prepare_model_inputs(micro_batch)
        if self.model_config.hf_config._attn_implementation in PACKED:
            inputs["branches"] = Branches.of_packed(inputs["position_ids"])
        return inputs, rest

    def _build_module(self) -> Any:
        """verl draws the value head with no seed, and loads it with FlashAttention whatever the config says."""
        torch.manual_seed(self.engine_config.seed)
        model = self.model_config
        if model.hf_config._attn_implementation == "flash_attention_2":
            return super()._build_module()
        model.hf_config.num_labels, model.hf_config.classifier_dropout = 1, 0.0
        module = AutoModelForTokenClassification.from_pretrained(
            model.local_path,
            config=model.hf_config,
            dtype=PrecisionType.to_dtype(self.engine_config.model_dtype),
            trust_remote_code=model.trust_remote_code,
        )
        if model.enable_gradient_checkpointing:
            module.gradient_checkpointing_enable(gradient_checkpointing_kwargs={"use_reentrant": False})
        return module
