"""On a cluster the nodes share nothing but the run folder, so the user's own files are copied into it."""

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from omegaconf import DictConfig

from verl_arena.errors import ArenaError
from verl_arena.hydra_config.paths import input_entries

MAX_FILES = 2000


class Shipper:
    """Copies each folder once, so that a study's runs share the copies."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._copies: dict[Path, Path] = {}

    def ship(self, config: DictConfig) -> None:
        """A Python file goes with the modules and packages beside it, which it may import. Starting adapters go too."""
        for node, key in input_entries(config):
            path = Path(node[key])
            if path.is_relative_to(self._home):
                continue
            if path.suffix == ".py" and path.is_file():
                node[key] = str(self._copy_of(path.parent, _modules(path.parent)) / path.name)
            elif key == "adapter":
                node[key] = str(self._copy_of(path, path.glob("adapter_*")))

    def _copy_of(self, folder: Path, files: Iterable[Path]) -> Path:
        if folder not in self._copies:
            self._copies[folder] = self._home / "inputs" / str(len(self._copies))
            _copy(list(files), folder, self._copies[folder])
        return self._copies[folder]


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
