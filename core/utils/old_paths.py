"""Import paths that a release offered, for modules that have moved since."""

import importlib
import sys
from collections.abc import Mapping
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _OldPaths(MetaPathFinder, Loader):
    def __init__(self) -> None:
        self.new_names: dict[str, str] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in self.new_names else None

    def exec_module(self, module: ModuleType) -> None:
        # An import returns whatever is under its name in sys.modules afterwards.
        sys.modules[module.__name__] = importlib.import_module(self.new_names[module.__name__])


_OLD_PATHS = _OldPaths()
sys.meta_path.append(_OLD_PATHS)


def keep_old_paths(package: str, moved: Mapping[str, str]) -> None:
    """Make each old name inside the package import the very module that its new, full name does."""
    _OLD_PATHS.new_names |= {f"{package}.{old}": new for old, new in moved.items()}
