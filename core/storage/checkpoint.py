"""Writing and reading checkpoints: whole tensors, so that the number of ranks never matters."""

import contextlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from verl_arena.errors import ArenaError
from verl_arena.policies.adapters import Adapter
from verl_arena.settings.run import Settings
from verl_arena.storage.manifest import MANIFEST, Manifest, sizes_in
from verl_arena.storage.played import PLAYED, write_played
from verl_arena.storage.run_folder import CRITIC, LEAGUE_STATE, RECIPE_STATE, RunFolder
from verl_arena.types.episode import Episode
from verl_arena.utils.files import flush_to_disk, replace_text, written_aside

_PARTS = ("policies", "optimizer", RECIPE_STATE, CRITIC, LEAGUE_STATE, PLAYED)
"""All that a checkpoint of format 1 or 2, whose manifest lists no files, was written with."""


@dataclass(frozen=True)
class PolicyState:
    adapter: Adapter
    optimizer: dict[str, torch.Tensor] = field(default_factory=dict)
    """By `WEIGHT/KEY`, such as `...lora_A.weight/exp_avg`. Empty before the first update."""


def manifest_of(settings: Settings, step: int, data: str, updates: dict[str, int], tokens: int) -> Manifest:
    paths = {name: settings.model_of(name).path for name in settings.policies}
    bases = {name: path for name, path in paths.items() if path != settings.model.path}
    return Manifest(step, settings.model.path, data, updates, bases=bases, tokens=tokens)


def save_checkpoint(
    run: RunFolder,
    manifest: Manifest,
    policies: Iterable[tuple[str, PolicyState]],
    keep: int | None = None,
    save_rest: Callable[[Path], None] | None = None,
    snapshots: Iterable[Path] = (),
) -> Path:
    """The folder gets its name only when all of it is on disk. Older ones beyond `keep` go after that.

    `snapshots` are the league's folders, which lie outside the checkpoint and are listed in its manifest.
    """
    folder = run.checkpoint(manifest.step)
    try:
        with written_aside(folder, name="checkpoint") as aside:
            (aside / "optimizer").mkdir(parents=True)
            for name, state in policies:
                state.adapter.save(aside / "policies" / name)
                save_file(state.optimizer, aside / "optimizer" / f"{name}.safetensors")
            if save_rest:
                save_rest(aside)
            replace(manifest, files=sizes_in([aside], aside), snapshots=sizes_in(snapshots, run.path)).write(aside)
            for path in (*aside.rglob("*"), aside):
                flush_to_disk(path)
        flush_to_disk(run.path)
        replace_text(run.latest, str(manifest.step))
    except (OSError, SafetensorError) as error:
        raise ArenaError(f"Could not write {folder}: {error}. Earlier checkpoints are intact.") from None
    if keep and keep > 0:
        for old in run.checkpoints()[:-keep]:
            _remove(old)
    return folder


def add_played(checkpoint: Path, updates: Mapping[str, int], episodes: Sequence[Episode]) -> None:
    """Add the step that was played ahead to a checkpoint, and then to its manifest."""
    write_played(checkpoint, updates, episodes)
    manifest = Manifest.read(checkpoint)
    # It comes first, so that the JSON stays valid if a user deletes its line.
    files = {PLAYED: (checkpoint / PLAYED).stat().st_size} | manifest.files
    replace(manifest, files=files).write(checkpoint)


def load_policy(checkpoint: Path, name: str) -> PolicyState:
    adapter = Adapter.load(checkpoint / "policies" / name)
    try:
        return PolicyState(adapter, load_file(checkpoint / "optimizer" / f"{name}.safetensors"))
    except (OSError, SafetensorError) as error:
        raise ArenaError(f"{checkpoint} has no readable optimizer state for {name!r}: {error}") from None


def _remove(checkpoint: Path) -> None:
    """Remove what was saved in a checkpoint. What anyone has added to it stays, and no link is followed."""
    if checkpoint.is_symlink():
        checkpoint.unlink()
        return
    try:
        listed = Manifest.read(checkpoint).files
    except ArenaError:
        # A damaged manifest does not say which files are ours.
        return
    (checkpoint / MANIFEST).unlink()
    for folder, _, names in os.walk(checkpoint, topdown=False):
        for name in names:
            place = Path(folder, name).relative_to(checkpoint)
            if place.as_posix() in listed or (not listed and place.parts[0] in _PARTS):
                (checkpoint / place).unlink()
        with contextlib.suppress(OSError):
            os.rmdir(folder)
