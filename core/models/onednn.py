"""A linear layer's product on oneDNN. The operator is one of torch's compiler, so it may be missing."""

import torch


def padded_linear(rows: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, multiple: int) -> torch.Tensor:
    """The result keeps the padding rows. They keep shapes few, as oneDNN holds a kernel of about 0.5 MB for each."""
    if missing := -rows.shape[0] % multiple:
        rows = torch.nn.functional.pad(rows, (0, 0, 0, missing))
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
