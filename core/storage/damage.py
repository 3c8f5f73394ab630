"""Finding what is missing or cut short in a checkpoint, without reading its weights."""

import json
import pickle
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open

from verl_arena.errors import ArenaError
from verl_arena.storage.manifest import MANIFEST, Manifest, is_json, size_faults
from verl_arena.storage.played import PLAYED, read_played
from verl_arena.storage.run_folder import CRITIC, LEAGUE_STATE, RECIPE_STATE, RunFolder, is_whole_model, step_in

Fault = tuple[Path, str]
"""A file, and what is wrong with it."""

_MISSING = "is missing"
_DAMAGED = "is cut short or damaged"
_CRITIC_FILES = {"model": "model", "optimizer": "optim", "extra": "extra_state"}
"""How verl begins the file's name, for each word of `critic.checkpoint.load_contents`."""


@dataclass(frozen=True)
class Needs:
    """The optional parts of a checkpoint that a run will read."""

    league: bool = True
    played: bool = True
    critic: Sequence[str] = tuple(_CRITIC_FILES)


def damage_in(checkpoint: Path, needs: Needs) -> str | None:
    """Name the first needed file that is missing or cut short, in a full sentence."""
    try:
        manifest = Manifest.read(checkpoint)
    except ArenaError as error:
        return f"{str(error).removesuffix('.')}."
    fault = next(_faults(checkpoint, manifest, needs), None)
    if fault is None:
        return None
    path, what = fault
    sentence = f"{path} {what}."
    if path == checkpoint / PLAYED:
        listing = f" and its line in {MANIFEST}" if PLAYED in manifest.files else ""
        sentence += f" To have that step played anew, delete the file{listing}."
    return sentence


def _faults(checkpoint: Path, manifest: Manifest, needs: Needs) -> Iterator[Fault]:
    optional = {LEAGUE_STATE: needs.league, PLAYED: needs.played, CRITIC: needs.critic}
    listed = {name: size for name, size in manifest.files.items() if optional.get(name.partition("/")[0], True)}
    yield from size_faults(checkpoint, listed)
    yield from _unreadable([checkpoint / name for name in listed if not name.startswith(f"{RECIPE_STATE}/")])
    if not manifest.files:
        yield from _unlisted_faults(checkpoint, manifest, needs)
    if needs.played and PLAYED not in listed:
        yield from _played_faults(checkpoint)
    if needs.league:
        yield from _league_faults(checkpoint, manifest)


def _unlisted_faults(checkpoint: Path, manifest: Manifest, needs: Needs) -> Iterator[Fault]:
    """Formats 1 and 2 list no files, so each part is checked by its own structure."""
    for policy in manifest.updates:
        folder = checkpoint / "policies" / policy
        yield from _policy_faults(folder)
        if is_whole_model(folder):
            yield from _sharded_optimizer_faults(checkpoint / "optimizer" / policy)
        else:
            yield from _unreadable([checkpoint / "optimizer" / f"{policy}.safetensors"])
    yield from _unreadable(sorted((checkpoint / RECIPE_STATE).rglob("*.safetensors")))
    yield from _critic_faults(checkpoint / CRITIC, needs.critic)
    snapshots = RunFolder(checkpoint.parent).league.glob("step_*")
    if needs.league and any(step_in(snapshot) < manifest.step for snapshot in snapshots):
        yield from _unreadable([checkpoint / LEAGUE_STATE])


def _policy_faults(folder: Path) -> Iterator[Fault]:
    index = folder / "model.safetensors.index.json"
    if not any(folder.glob("model*.safetensors*")) and not is_whole_model(folder):
        names = ["adapter_config.json", "adapter_model.safetensors"]
    elif any(folder.glob("model-*.safetensors")) or index.exists():
        shards = json.loads(index.read_bytes())["weight_map"].values() if index.is_file() and is_json(index) else ()
        names = ["config.json", index.name, *sorted(set(shards))]
    else:
        names = ["config.json", "model.safetensors"]
    yield from _unreadable([folder / name for name in names])


def _sharded_optimizer_faults(folder: Path) -> Iterator[Fault]:
    from torch.distributed.checkpoint import FileSystemReader

    try:
        pieces = FileSystemReader(folder).read_metadata().storage_data.values()
    except FileNotFoundError:
        yield folder / ".metadata", _MISSING
        return
    except (EOFError, pickle.UnpicklingError):
        yield folder / ".metadata", _DAMAGED
        return
    for piece in pieces:
        path = folder / piece.relative_path
        if not path.is_file():
            yield path, _MISSING
        elif path.stat().st_size < piece.offset + piece.length:
            yield path, _DAMAGED


def _critic_faults(folder: Path, contents: Sequence[str]) -> Iterator[Fault]:
    any_file = next(folder.glob("*_world_size_*_rank_*.pt"), None)
    ranks = int(any_file.stem.split("_")[-3]) if any_file else 0
    kinds = [kind for word, kind in _CRITIC_FILES.items() if word in contents]
    files = [folder / f"{kind}_world_size_{ranks}_rank_{rank}.pt" for kind in kinds for rank in range(ranks)]
    yield from _unreadable(files)


def _played_faults(checkpoint: Path) -> Iterator[Fault]:
    try:
        read_played(checkpoint)
    except ArenaError:
        yield checkpoint / PLAYED, _DAMAGED


def _league_faults(checkpoint: Path, manifest: Manifest) -> Iterator[Fault]:
    run = RunFolder(checkpoint.parent)
    state = checkpoint / LEAGUE_STATE
    yield from size_faults(run.path, manifest.snapshots)
    if not state.exists():
        return
    if not is_json(state):
        yield state, _DAMAGED
        return
    for step in json.loads(state.read_bytes()):
        snapshot = run.snapshot(int(step))
        if not snapshot.is_dir():
            yield snapshot, _MISSING
        for policy in manifest.updates:
            yield from _policy_faults(snapshot / policy)


def _unreadable(paths: Sequence[Path]) -> Iterator[Fault]:
    for path in paths:
        if not path.is_file():
            yield path, _MISSING
        elif not _opens(path):
            yield path, _DAMAGED


def _opens(path: Path) -> bool:
    if path.suffix == ".json":
        return is_json(path)
    if path.suffix == ".pt":
        # torch writes a zip archive, whose directory comes last.
        return zipfile.is_zipfile(path)
    if path.suffix == ".safetensors":
        try:
            safe_open(path, "pt")
        except SafetensorError:
            return False
    return True
