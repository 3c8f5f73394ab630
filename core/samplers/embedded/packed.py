"""Linear layers for sampling on a CPU, where most of the time goes into multiplying a few rows by large weights."""

import platform

import torch

from verl_arena.models.onednn import padded_linear

_USUAL_ROWS = 32
_ROW_MULTIPLE, _MAX_ROWS = 8, 128


class PackedLinear(torch.nn.Module):
    """torch's own layer rearranges its weight on every call. This one holds it in oneDNN's order, and cannot learn."""

    def __init__(self, layer: torch.nn.Linear) -> None:
        super().__init__()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), _USUAL_ROWS)
        self.bias = layer.bias

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        rows = inputs.flatten(0, -2)
        count = rows.shape[0]
        output = self._times(rows) if count <= _MAX_ROWS else torch.cat([*map(self._times, rows.split(_MAX_ROWS))])
        return output[:count].view(*inputs.shape[:-1], output.shape[1])

    def _times(self, rows: torch.Tensor) -> torch.Tensor:
        return padded_linear(rows, self.weight, self.bias, _ROW_MULTIPLE)


def native_precision(device: str) -> torch.dtype:
    """bf16 where the device multiplies it in hardware. A CPU that only converts it is faster in fp32."""
    if device != "cpu" or torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported():
        return torch.bfloat16
    return torch.float32


def pack_linear_layers(model: torch.nn.Module) -> None:
    """Replace the layers on an x86 CPU. The operators are those of torch's compiler, so they may be missing."""
    if platform.machine() != "x86_64" or not hasattr(torch.ops.mkldnn, "_reorder_linear_weight"):
        return
    dtypes = [torch.float32]
    if torch.ops.mkldnn._is_mkldnn_bf16_supported():
        dtypes.append(torch.bfloat16)
    # Only the names are listed, so that each weight is freed as it is replaced.
    for name in [name for name, _ in model.named_modules()]:
        layer = model.get_submodule(name)
        if type(layer) is torch.nn.Linear and layer.weight.is_cpu and layer.weight.dtype in dtypes:
            model.set_submodule(name, PackedLinear(layer))
