"""Writing and reading checkpoints: whole tensors, so that the number of ranks never matters."""

import json
import shutil
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from verl_arena.errors import ArenaError
from verl_arena.policies.adapters import Adapter
from verl_arena.storage.run_folder import MANIFEST, Manifest, RunFolder
from verl_arena.utils.files import flush_to_disk, written_aside


@dataclass(frozen=True)
class PolicyState:
    adapter: Adapter
    optimizer: dict[str, torch.Tensor] = field(default_factory=dict)
    """By `WEIGHT/KEY`, such as `...lora_A.weight/exp_avg`. Empty before the first update."""


def save_checkpoint(
    run: RunFolder,
    manifest: Manifest,
    policies: Iterable[tuple[str, PolicyState]],
    keep: int | None = None,
    save_rest: Callable[[Path], None] | None = None,
) -> Path:
    """The folder gets its name only when all of it is on disk. Older ones beyond `keep` go after that."""
    folder = run.checkpoint(manifest.step)
    try:
        with written_aside(folder, name="checkpoint") as aside:
            (aside / "optimizer").mkdir(parents=True)
            for name, state in policies:
                state.adapter.save(aside / "policies" / name)
                save_file(state.optimizer, aside / "optimizer" / f"{name}.safetensors")
            if save_rest:
                save_rest(aside)
            (aside / MANIFEST).write_text(json.dumps(asdict(manifest), indent=2))
            for path in (*aside.rglob("*"), aside):
                flush_to_disk(path)
        flush_to_disk(run.path)
        (run.path / "latest_checkpointed_iteration.txt").write_text(str(manifest.step))
    except (OSError, SafetensorError) as error:
        raise ArenaError(f"Could not write {folder}: {error}. Earlier checkpoints are intact.") from None
    if keep:
        for old in run.checkpoints()[:-keep]:
            (old / MANIFEST).unlink()
            shutil.rmtree(old)
    return folder


def load_policy(checkpoint: Path, name: str) -> PolicyState:
    adapter = Adapter.load(checkpoint / "policies" / name)
    try:
        return PolicyState(adapter, load_file(checkpoint / "optimizer" / f"{name}.safetensors"))
    except (OSError, SafetensorError) as error:
        raise ArenaError(f"{checkpoint} has no readable optimizer state for {name!r}: {error}") from None
