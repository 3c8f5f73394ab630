"""The frozen base's linear layers on oneDNN, for AMD processors with AVX-512, where torch's own kernels are slower."""

from pathlib import Path
from typing import Any

import torch

from verl_arena.models.onednn import padded_linear

_ROW_MULTIPLE = 32
_SMALLEST_WEIGHT = 2**16
"""Below this, the call costs more than the kernel saves."""


def _times(inputs: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """`inputs @ weight.T`"""
    output = padded_linear(inputs.flatten(0, -2), weight, None, _ROW_MULTIPLE)
    # In place, since autograd lets nobody write to a view that a custom function returns.
    return output.resize_(*inputs.shape[:-1], len(weight))


class _FrozenProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(weight)
        return _times(inputs, weight)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        (weight,) = context.saved_tensors
        return _times(gradient, weight.T), None


class OneDnnLinear(torch.nn.Linear):
    """A layer that learns, or that works in another precision than fp32, stays torch's own."""

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        fp32 = inputs.dtype == self.weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if self.weight.requires_grad or not fp32:
            return super().forward(inputs)
        output = _FrozenProduct.apply(inputs, self.weight)
        return output if self.bias is None else output + self.bias


def onednn_is_faster() -> bool:
    """The operator is one of torch's compiler, so it may be missing."""
    amd = torch.cpu._is_avx512_supported() and "AuthenticAMD" in Path("/proc/cpuinfo").read_text()
    return amd and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def use_onednn(model: torch.nn.Module) -> None:
    for layer in model.modules():
        if type(layer) is torch.nn.Linear and layer.weight.numel() >= _SMALLEST_WEIGHT:
            layer.__class__ = OneDnnLinear
