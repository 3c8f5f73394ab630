"""The installed packages that a program may import."""

import functools
import importlib.util
import sys
from pathlib import Path

from verl_arena.errors import ArenaError
from verl_arena.reward_fns.sandbox.options import KEY

PYTEST: tuple[str, ...] = ("pytest", "_pytest", "py", "pluggy", "iniconfig", "packaging", "pygments")
"""pytest, and what it imports."""
if sys.version_info < (3, 11):
    PYTEST += ("exceptiongroup", "tomli", "typing_extensions")


@functools.cache
def package_paths(names: tuple[str, ...]) -> list[Path]:
    """Each one's folder or file, and the folder beside it in which a wheel keeps its native libraries."""
    paths = []
    for name in dict.fromkeys(names):
        spec = importlib.util.find_spec(name) if name.isidentifier() else None
        if spec is None or not spec.has_location or spec.origin is None:
            raise ArenaError(f"{KEY}.packages: no installed package is imported as {name!r}.")
        own = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
        paths += [path for path in (own, own.with_name(f"{name}.libs")) if path.exists()]
    return paths
