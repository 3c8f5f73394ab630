"""A file's text as a stream, whether it is compressed or not."""

import io
import json
import sys
from collections.abc import Iterator
from pathlib import Path

from verl_arena.errors import ArenaError

COMPRESSED = (".gz", ".bz2", ".zst", ".lz4")
UNLIMITED = sys.maxsize


def format_of(path: Path) -> str:
    """Return the suffix that says what the file holds: `.jsonl` for `a.JSONL.gz`."""
    return Path(path.stem).suffix.lower() if path.suffix in COMPRESSED else path.suffix.lower()


def read_text(path: Path) -> str:
    return "".join(read_lines(path))


def read_lines(path: Path, limit: int = UNLIMITED, longest: int = UNLIMITED) -> Iterator[str]:
    """Yield a file's lines, and refuse more than `limit` characters. A line over `longest` comes in pieces."""
    import pyarrow

    line, total = 1, 0
    try:
        stream = io.BufferedReader(pyarrow.input_stream(path)) if path.suffix in COMPRESSED else path.open("rb")
        # It tells UTF-8 from UTF-16 and UTF-32. Guessing a legacy code page would change symbols in silence.
        with io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4))) as file:
            while piece := file.readline(min(longest, limit + 1)):
                total += len(piece)
                if total > limit:
                    raise ArenaError(f"{path} has too much text, over the limit of {limit:,}. Use a sample of it.")
                if "\0" in piece:
                    raise ArenaError(f"{path} is not UTF-8 text: it holds zero bytes. Save the file as UTF-8.")
                # Files joined with `cat` keep a byte order mark at the start of each part.
                yield piece.removeprefix("\ufeff")
                line += piece.endswith("\n")
    except UnicodeDecodeError as error:
        line += error.object.count(b"\n", 0, error.start)
        raise ArenaError(f"{path}, line {line}: the text is not UTF-8. Save the file as UTF-8.") from None
    except OSError as error:
        raise ArenaError(f"Cannot read {path}: {error.strerror or error}.") from None
