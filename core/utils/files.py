"""Writing a file or a folder so that nobody sees it half written, and nobody else's is lost."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from verl_arena.errors import ArenaError

_OPENING_BYTES = 2**20


def require_own(output: Path, command: str, opening: str) -> None:
    """Refuse to replace a file that `command` did not write. Call it before the work.

    `opening` is a regular expression for how the command's files begin, in which a dot also matches a newline.
    An empty file and a device such as /dev/stdout have nothing to lose.
    """
    if output.is_dir():
        raise ArenaError(f"{output} is a folder. Name a file.")
    if not output.is_file():
        return
    with output.open("rb") as file:
        text = file.read(_OPENING_BYTES).decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
    if text and not re.match(opening, text, re.DOTALL):
        raise ArenaError(f"{output} exists, and `verl-arena {command}` did not write it. Move it, or name another.")


@contextmanager
def written_aside(target: Path, name: str | None = None, merge: bool = False) -> Iterator[Path]:
    """A hidden path beside `target` to write to. If the block ends well, what is there becomes the target.

    `name` stands for the target's own in the hidden path. What a killed writer left under that path is removed. With
    `merge`, a folder that exists already keeps its other entries, and gets the new ones in the order of their names.
    """
    aside = target.parent / f".{name or target.name}.partial"
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(aside, ignore_errors=True)
    try:
        yield aside
        if merge and target.is_dir():
            _move_entries(aside, target)
        else:
            aside.replace(target)
    finally:
        shutil.rmtree(aside, ignore_errors=True)
        aside.unlink(missing_ok=True)


def replace_text(path: Path, text: str) -> None:
    """Put a new file in the path's place. A copy that shares the old one by a link keeps it."""
    with written_aside(path) as aside:
        aside.write_text(text, encoding="utf-8")


def write_output(output: Path, text: str) -> None:
    """Write to a path that the user has named, which may be a link, a pipe or a device such as /dev/stdout."""
    if output.is_symlink() or (output.exists() and not output.is_file()):
        output.write_text(text, encoding="utf-8")
    else:
        replace_text(output, text)


def flush_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _move_entries(source: Path, target: Path) -> None:
    for entry in sorted(source.iterdir()):
        shutil.rmtree(target / entry.name, ignore_errors=True)
        # Not a rename, since the target may be a mount point.
        shutil.move(entry, target / entry.name)
