"""Several LoRA adapters on one model, chosen row by row within a forward pass."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from verl_arena.errors import ArenaError
from verl_arena.policies.adapters import Adapter
from verl_arena.types.match import BASE


class LoraRows:
    """peft's own mixed batches walk the model and gather rows on every pass, which costs more than the adapters do."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._model = model
        self.factors: dict[str, dict[str, tuple[torch.Tensor, torch.Tensor]]] = {BASE: {}}
        """By policy and layer. A policy with none is the model without an adapter."""
        self._hooked: set[str] = set()
        self._active: list[tuple[str, torch.Tensor | None]] = []

    def load(self, policy: str, adapter: Adapter) -> None:
        factors = {}
        for name, (a, b) in adapter.factors().items():
            try:
                layer = self._model.get_submodule(name)
            except AttributeError:
                raise ArenaError(f"The adapter of {policy!r} is for another model: this one has no {name}.") from None
            if name not in self._hooked:
                layer.register_forward_hook(functools.partial(self._add, name))
                self._hooked.add(name)
            factors[name] = (a.T.to(layer.weight).contiguous(), (b.T * adapter.scale).to(layer.weight).contiguous())
        self.factors[policy] = factors

    def select(self, policies: Sequence[str]) -> None:
        """Name the policy of each row of the next pass."""
        distinct = dict.fromkeys(policies)
        self._active = [
            (name, None if len(distinct) == 1 else self._rows_of(name, policies))
            for name in distinct
            if self.factors[name]
        ]

    def _rows_of(self, name: str, policies: Sequence[str]) -> torch.Tensor:
        return torch.tensor([policy == name for policy in policies], device=self._model.device)[:, None, None]

    def _add(self, name: str, layer: torch.nn.Module, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        for policy, rows in self._active:
            if name in self.factors[policy]:
                a, b = self.factors[policy][name]
                hidden = inputs[0] @ a
                if rows is not None:
                    hidden = hidden.view(len(rows), -1, len(b)) * rows
                output.view(-1, b.shape[1]).addmm_(hidden.view(-1, b.shape[0]), b)
