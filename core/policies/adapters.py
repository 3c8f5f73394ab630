"""A LoRA adapter as whole tensors, in PEFT's names and file format."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from verl_arena.errors import ArenaError
from verl_arena.utils.seeds import derive_seed

_PREFIX, _A, _B = "base_model.model.", ".lora_A.weight", ".lora_B.weight"
_CONFIG, _WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_BY_LAYER = ("alpha_pattern", "rank_pattern")


@dataclass(frozen=True)
class Adapter:
    config: dict[str, Any]
    weights: dict[str, torch.Tensor]

    def __post_init__(self) -> None:
        for name in self.weights:
            if not name.endswith((_A, _B)) or self.weights[name].dim() != 2:
                raise ArenaError(f"Only plain LoRA on linear layers is supported, and {name} is something else.")
        for key in _BY_LAYER:
            if self.config.get(key):
                raise ArenaError(f"All layers must have one rank and one alpha, and the adapter has {key}.")

    @property
    def scale(self) -> float:
        rank = self.config["r"]
        return self.config["lora_alpha"] / (math.sqrt(rank) if self.config.get("use_rslora") else rank)

    def factors(self) -> dict[str, tuple[torch.Tensor, torch.Tensor]]:
        """(A, B) by the name of the base model's layer."""
        layers = [name.removesuffix(_A) for name in self.weights if name.endswith(_A)]
        return {name.removeprefix(_PREFIX): (self.weights[name + _A], self.weights[name + _B]) for name in layers}

    def fresh(self, seed: int, init_std: float = 0.0) -> "Adapter":
        """An adapter of this shape at the start of training: A as peft draws it, and B zero or Gaussian."""
        weights = {}
        for name, like in self.weights.items():
            generator = torch.Generator().manual_seed(derive_seed(seed, name))
            if name.endswith(_A):
                weights[name] = (torch.rand(like.shape, generator=generator) * 2 - 1) / math.sqrt(like.shape[1])
            else:
                weights[name] = torch.randn(like.shape, generator=generator) * init_std
        return Adapter(self.config, weights)

    def at_rank(self, rank: int) -> "Adapter":
        """Cut, or filled up with zeros, which no gradient reaches. It keeps its alpha, so its scale is another."""
        weights = {name: resized(name, weight, rank) for name, weight in self.weights.items()}
        return Adapter(self.config | {"r": rank}, weights)

    def distance(self, other: "Adapter") -> float:
        """The Frobenius norm of the difference between what the two add to the base's weights."""
        total = 0.0
        theirs = other.factors()
        for name, (a, b) in self.factors().items():
            # |BA|^2 = sum((B'B) * (AA')), which never builds the full matrix.
            left = torch.cat([b * self.scale, theirs[name][1] * -other.scale], dim=1).double()
            right = torch.cat([a, theirs[name][0]]).double()
            total += float(((left.T @ left) * (right @ right.T)).sum())
        return math.sqrt(max(total, 0.0))

    def require_shape_of(self, expected: "Adapter", where: str) -> None:
        shapes = [{name: tuple(tensor.shape) for name, tensor in side.weights.items()} for side in (self, expected)]
        if shapes[0] != shapes[1] or self.scale != expected.scale:
            found, wanted = (
                f"rank {side.config['r']} and alpha {side.config['lora_alpha']} on {len(side.factors())} layers"
                for side in (self, expected)
            )
            raise ArenaError(
                f"{where} ({found}) does not fit this run's model ({wanted}). Check actor_rollout_ref.model's "
                "path, lora_rank, lora_alpha and target_modules, and the policy's own model and lora_rank."
            )

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _CONFIG).write_text(json.dumps(self.config, indent=2))
        save_file(self.weights, folder / _WEIGHTS, metadata={"format": "pt"})

    @classmethod
    def load(cls, folder: Path) -> "Adapter":
        try:
            return cls(json.loads((folder / _CONFIG).read_text(encoding="utf-8-sig")), load_file(folder / _WEIGHTS))
        except (OSError, ValueError, SafetensorError, ArenaError) as error:
            raise ArenaError(f"{folder} is not a readable PEFT adapter: {error}") from None


def resized(name: str, tensor: torch.Tensor, rank: int) -> torch.Tensor:
    """One of an adapter's weights, or a moment of one, at another rank."""
    axis = 0 if _A in name else 1
    if tensor.dim() != 2 or tensor.shape[axis] == rank:
        return tensor
    more = rank - tensor.shape[axis]
    return torch.nn.functional.pad(tensor, (0, 0, 0, more) if axis == 0 else (0, more)).contiguous()
