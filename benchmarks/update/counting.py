"""The arithmetic, the operations and the peak bytes of an engine's passes, on fake tensors of any size."""

import weakref
from typing import Any
from unittest.mock import patch

import torch
from peft import LoraConfig, get_peft_model
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AutoModelForCausalLM
from verl.utils import tensordict_utils as tu

from benchmarks.update.engines import batch_of
from benchmarks.update.work import PASS_TOKENS, Work
from verl_arena.models.attention import PACKED_SDPA
from verl_arena.models.head import CHUNK_LOGITS, Squash

aten = torch.ops.aten


class Counts(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.flops = self.operations = self.peak_bytes = 0
        self._bytes = 0
        self._held: set[int] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func.namespace == "aten":
            self.operations += 1
            self.flops += _flops(func.overloadpacket, args, kwargs or {})
            if not func.is_view and not func._schema.is_mutable:
                for tensor in tree_leaves(result):
                    self._hold(tensor)
        return result

    def _hold(self, tensor: Any) -> None:
        if isinstance(tensor, FakeTensor) and id(storage := tensor.untyped_storage()) not in self._held:
            self._held.add(id(storage))
            self._bytes += storage.nbytes()
            self.peak_bytes = max(self.peak_bytes, self._bytes)
            weakref.finalize(storage, self._release, id(storage), storage.nbytes())

    def _release(self, key: int, size: int) -> None:
        self._held.discard(key)
        self._bytes -= size


def count(engine: Any, shape: Any, work: Work) -> Counts:
    """Run the engine's passes on a fake model with LoRA 16, in bf16 as FSDP gathers it. Weights are not counted."""
    mode = FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv())
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(shape, attn_implementation=PACKED_SDPA)
        model.gradient_checkpointing_enable({"use_reentrant": False})
        model = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", r=16, target_modules="all-linear")).train()
    _make_fake(model, mode)

    batch = batch_of(work, shape.vocab_size)
    tu.assign_non_tensor(batch, use_dynamic_bsz=True, use_remove_padding=True, max_token_len_per_gpu=PASS_TOKENS)
    with (
        patch.dict(vars(engine), module=model, _squash=Squash()),
        patch.dict(CHUNK_LOGITS, cpu=CHUNK_LOGITS["cuda"]),
        Counts() as counts,
    ):
        engine.forward_backward_batch(batch, lambda model_output, **_: (model_output["log_probs"].values().sum(), {}))
    return counts


def _make_fake(model: torch.nn.Module, mode: FakeTensorMode) -> None:
    with mode:
        for module in model.modules():
            for name, weight in module.named_parameters(recurse=False):
                fake = torch.empty(weight.shape, dtype=torch.bfloat16)
                setattr(module, name, torch.nn.Parameter(fake, weight.requires_grad))
            for name, buffer in module.named_buffers(recurse=False):
                setattr(module, name, torch.empty(buffer.shape, dtype=buffer.dtype))


def _flops(operation: Any, args: Any, kwargs: dict[str, Any]) -> int:
    """Count matrix products and attention. A causal kernel skips half of its square, and a masked one nothing."""
    if operation in (aten.mm, aten.bmm, aten.addmm):
        left, right = args[-2:]
        return 2 * left.numel() * right.shape[-1]
    if operation is aten._scaled_dot_product_flash_attention_for_cpu:
        products, (query, key), options = 2, args[:2], args[3:]
    elif operation is aten._scaled_dot_product_flash_attention_for_cpu_backward:
        products, (query, key), options = 5, args[1:3], args[6:]
    else:
        return 0
    is_causal = options[1] if len(options) > 1 else kwargs.get("is_causal", False)
    return 2 * products * query.numel() * key.shape[2] // (2 if is_causal else 1)
