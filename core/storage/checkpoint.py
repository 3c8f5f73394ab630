"""Writing and reading checkpoints: whole tensors, so that the number of ranks never matters."""

import json
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

from verl_arena.errors import ArenaError
from verl_arena.policies.adapters import Adapter
from verl_arena.settings import Settings
from verl_arena.storage.run_folder import FORMAT, MANIFEST, RECIPE_STATE, Manifest, RunFolder, is_whole_model
from verl_arena.utils.files import flush_to_disk, written_aside


@dataclass(frozen=True)
class PolicyState:
    adapter: Adapter
    optimizer: dict[str, torch.Tensor] = field(default_factory=dict)
    """By `WEIGHT/KEY`, such as `...lora_A.weight/exp_avg`. Empty before the first update."""


def manifest_of(settings: Settings, step: int, data: str, updates: dict[str, int]) -> Manifest:
    paths = {name: settings.model_of(name).path for name in settings.policies}
    bases = {name: path for name, path in paths.items() if path != settings.model.path}
    is_plain = not bases and not any(map(settings.trains_all_weights, paths))
    return Manifest(step, settings.model.path, data, updates, 1 if is_plain else FORMAT, bases)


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
            (aside / MANIFEST).write_text(json.dumps(manifest.to_json(), indent=2))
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


def damage_in(checkpoint: Path) -> str | None:
    """The first of its files that is missing or cut short. It reads no weights."""
    try:
        policies = Manifest.read(checkpoint).updates
    except ArenaError as error:
        return str(error)
    for policy in policies:
        folder = checkpoint / "policies" / policy
        needed = [folder / "adapter_config.json", folder / "adapter_model.safetensors"]
        needed.append(checkpoint / "optimizer" / f"{policy}.safetensors")
        missing = [path for path in needed if not path.is_file()]
        if missing and not (is_whole_model(folder) and any(folder.glob("*.safetensors"))):
            return f"{missing[0]} is missing"
    for path in sorted(checkpoint.rglob("*")):
        try:
            if path.suffix == ".safetensors":
                safe_open(path, "pt")
            elif path.suffix == ".json" and RECIPE_STATE not in path.relative_to(checkpoint).parts:
                json.loads(path.read_bytes())
        except (OSError, ValueError, SafetensorError) as error:
            return f"{path} is cut short or damaged ({error})"
    return None
