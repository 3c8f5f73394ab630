"""A file's text as a stream, whether it is compressed or not."""

import codecs
import io
import re
from collections.abc import Iterator
from pathlib import Path

from verl_arena.errors import ArenaError

COMPRESSED = (".gz", ".bz2", ".zst", ".lz4")
_UNDECODED = re.compile("[\udc80-\udcff]")


def format_of(path: Path) -> str:
    """The suffix that says what the file holds: `.jsonl` for `a.JSONL.gz`."""
    return Path(path.stem).suffix.lower() if path.suffix in COMPRESSED else path.suffix.lower()


def read_text(path: Path) -> str:
    return "".join(read_pieces(path))


def read_pieces(path: Path, size: int = -1, limit: int | None = None) -> Iterator[str]:
    """Its lines, with any of more than `size` characters in several pieces. `limit` is for all of its characters."""
    line, total = 1, 0
    at_line_start = True
    try:
        with _opened(path) as file:
            while piece := file.readline(size):
                total += len(piece)
                if limit and total > limit:
                    raise ArenaError(f"{path} has too much text, over the limit of {limit:,}. Use a sample of it.")
                if not piece.isascii() and _UNDECODED.search(piece):
                    raise UnicodeError
                if "\0" in piece:
                    raise ArenaError(f"{path} is not UTF-8 text: it holds zero bytes. Save the file as UTF-8.")
                # Files joined with `cat` keep a byte order mark at the start of each part.
                yield piece.removeprefix("\ufeff") if at_line_start else piece
                at_line_start = piece.endswith("\n")
                line += at_line_start
    except UnicodeError:
        # Guessing a legacy code page would silently change symbols in a problem.
        raise ArenaError(f"{path}, line {line}: the text is not UTF-8. Save the file as UTF-8.") from None
    except OSError as error:
        raise ArenaError(f"Cannot read {path}: {error.strerror or error}.") from None


def _opened(path: Path) -> io.TextIOWrapper:
    import pyarrow

    stream = io.BufferedReader(pyarrow.input_stream(path)) if path.suffix in COMPRESSED else path.open("rb")
    is_wide = stream.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return io.TextIOWrapper(stream, "utf-16" if is_wide else "utf-8", errors="surrogateescape")
