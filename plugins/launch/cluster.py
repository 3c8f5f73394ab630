"""On a cluster the nodes share nothing but the run folder, so the user's own files are copied into it."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from omegaconf import DictConfig

from verl_arena.errors import ArenaError
from verl_arena.hydra_config.paths import input_entries
from verl_arena.storage.run_folder import RunFolder

MAX_FILES = 2000


def ship_user_files(config: DictConfig, run: RunFolder) -> None:
    """A Python file goes with the modules and packages beside it, which it may import. Starting adapters go too."""
    copies: dict[Path, Path] = {}
    for node, key in input_entries(config):
        path = Path(node[key]) if isinstance(node[key], str) else Path()
        is_code = path.suffix == ".py" and path.is_file()
        if not (is_code or (key == "adapter" and path.name)) or path.is_relative_to(run.path):
            continue
        folder = path.parent if is_code else path
        if folder not in copies:
            copies[folder] = run.path / "inputs" / str(len(copies))
            _copy(list(_modules(folder) if is_code else folder.glob("adapter_*")), folder, copies[folder])
        node[key] = str(copies[folder] / path.relative_to(folder))


def _modules(folder: Path) -> Iterator[Path]:
    yield from folder.glob("*.py")
    for marker in folder.glob("*/__init__.py"):
        yield from marker.parent.rglob("*.py")


def _copy(files: list[Path], source: Path, target: Path) -> None:
    if len(files) > MAX_FILES:
        raise ArenaError(f"{source} holds over {MAX_FILES} Python files to copy for the nodes. Move yours elsewhere.")
    shutil.rmtree(target, ignore_errors=True)
    for file in files:
        (target / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, target / file.relative_to(source))
