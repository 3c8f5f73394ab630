"""Reading a corpus as a stream of passages: a folder of documents, a table, a hub data set or the preset."""

import os
from collections.abc import Iterable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from verl_arena.data import files, hub
from verl_arena.data.cells import is_blank
from verl_arena.data.columns import fold
from verl_arena.data.folders import is_saved_data_set, matches, open_saved
from verl_arena.data.read import is_on_hub
from verl_arena.data.table import Row
from verl_arena.data.text import format_of
from verl_arena.errors import ArenaError
from verl_arena.rollout_workers.retrieval import documents
from verl_arena.rollout_workers.retrieval.facts import fact_passages
from verl_arena.rollout_workers.retrieval.passages import Passage, split
from verl_arena.utils.seeds import derive_seed

PRESET = "preset:facts"
_TABLES = (*files.JSON, ".csv", ".tsv", *files.PARQUET, *files.ARROW, *files.WORKBOOKS)
_TEXT = ("contents", "text", "content", "passage")
_MAX_CHARACTERS = 8000
"""A row is one passage, under its own id, unless it is longer than this."""


class Corpus:
    def __init__(self, specs: str | Sequence[str]) -> None:
        self.specs = [part for spec in ([specs] if isinstance(specs, str) else specs) for part in _expanded(spec)]
        self.skipped: dict[str, str] = {}
        """Why each file of a folder was left out. It fills as the corpus is read."""
        for spec in self.specs:
            if spec != PRESET and not _path(spec).exists() and not is_on_hub(spec):
                raise ArenaError(f"The corpus {spec} is not a file, a folder, a hub data set or {PRESET}.")

    def sources(self) -> list[str]:
        """Return its parts, with each local path made absolute."""
        return [str(_path(spec)) if _path(spec).exists() else spec for spec in self.specs]

    def continues(self, earlier: Sequence[str]) -> bool:
        """Tell whether this is the corpus that had those parts. It may have gained some, and lost deleted files."""
        own = set(map(_resolved, self.specs))
        dropped = [spec for spec in earlier if _resolved(spec) not in own]
        is_deleted = all(os.path.isabs(spec) and not os.path.exists(spec) for spec in dropped)
        return len(dropped) < len(earlier) and is_deleted

    def stamp(self) -> str:
        """Changes when a file is added, removed or written to."""
        stats = ((str(path), path.stat()) for spec in self.specs for path in _files(_path(spec)))
        marks = (f"{name} {stat.st_size} {stat.st_mtime_ns}" for name, stat in stats)
        remote = (spec for spec in self.specs if not _path(spec).exists())
        # With the extra installed, PDF files that were skipped can be read.
        return f"{derive_seed(*remote, *marks, find_spec('pypdf') is None):016x}"

    def __iter__(self) -> Iterator[Passage]:
        for spec in self.specs:
            # Ids must differ from one part of the corpus to another.
            path = _path(spec)
            prefix = f"{spec.rstrip('/')}/" if len(self.specs) > 1 else ""
            if spec == PRESET:
                yield from fact_passages()
            elif path.is_dir() and is_saved_data_set(path):
                yield from self._table(spec, open_saved(path, None).rows, prefix)
            elif path.is_dir():
                yield from self._folder(path, prefix)
            elif path.suffix.lower() in documents.SUFFIXES and path.exists():
                yield from _document(path, spec if prefix else path.name)
            else:
                yield from self._table(spec, _rows(path) if path.exists() else hub.read_hub(spec).rows, prefix)

    def _table(self, name: str, rows: Iterable[tuple[str, Row]], prefix: str) -> Iterator[Passage]:
        empty = 0
        for number, (place, row) in enumerate(rows):
            passages = _row(row, prefix, number, f"{name}, {place}")
            empty += not passages
            yield from passages
        if empty:
            self.skipped[f"{empty} of the rows of {name}"] = "they hold no text"

    def _folder(self, folder: Path, prefix: str) -> Iterator[Passage]:
        for path in _files(folder):
            name = prefix + path.relative_to(folder).as_posix()
            try:
                if path.suffix.lower() not in documents.SUFFIXES:
                    hint = "; a table is read when it is named, or matches a wildcard" * (format_of(path) in _TABLES)
                    raise ArenaError(f"it is not a text, Markdown, LaTeX or PDF file{hint}")
                if not (passages := _document(path, name)):
                    raise ArenaError("it holds no text")
                yield from passages
            except (ArenaError, OSError) as error:
                self.skipped[name] = str(error).removeprefix(str(path)).strip(" ,.")


def _path(spec: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(spec)))


def _resolved(spec: str) -> str:
    return str(_path(spec).resolve()) if _path(spec).exists() else spec


def _expanded(spec: str) -> list[str]:
    return [spec] if _path(spec).exists() else [str(path) for path in matches(Path(spec).expanduser())] or [spec]


def _files(path: Path) -> Iterator[Path]:
    """Hidden files are no part of a corpus, and nor are indexes and run folders that lie inside it."""
    if path.is_file():
        yield path
    seen = set()
    for folder, inner, names in os.walk(path, followlinks=True):
        is_output = {"index.json", "verl.log"} & set(names) and {"bm25", "problems"} & set(inner)
        # A link may lead back to a folder that has been read.
        real = os.path.realpath(folder)
        if is_output or real in seen:
            inner.clear()
            continue
        seen.add(real)
        inner[:] = sorted(name for name in inner if name[0] != ".")
        found = (Path(folder, name) for name in sorted(names) if name[0] != ".")
        yield from filter(Path.is_file, found)


def _document(path: Path, name: str) -> list[Passage]:
    texts = ((title, text) for title, section in documents.sections(path) for text in split(section))
    return [Passage(f"{name}#{n}", title, text, name) for n, (title, text) in enumerate(texts)]


def _rows(path: Path) -> Iterable[tuple[str, Row]]:
    if format_of(path) not in _TABLES:
        raise ArenaError(f"{path}: a corpus file ends in one of {', '.join((*_TABLES, *documents.SUFFIXES))}.")
    return files.stream_rows(path, (*_TEXT, "id", "title"))


def _row(row: Row, prefix: str, number: int, place: str) -> list[Passage]:
    fields: dict[str, Any] = {fold(key): "" if is_blank(value) else value for key, value in row.items()}
    bodies = [fields[key] for key in _TEXT if key in fields]
    if not bodies and any(fields.values()):
        raise ArenaError(f"{place}: found no text under `contents` or `text`, only: {', '.join(row)}.")
    if not isinstance(body := next(filter(None, bodies), ""), str):
        raise ArenaError(f"{place}: a passage must be text, not {body!r:.60}.")
    id = prefix + (str(fields.get("id", "")) or str(number))
    title = str(fields.get("title", "")).strip()
    passage = Passage(id, title, body.replace("\r\n", "\n").strip(), title or id)
    passage = Passage.from_contents(id, body) if fields.get("contents") and not title else passage
    if len(passage.text) <= _MAX_CHARACTERS:
        return [passage] if passage.text else []
    return [Passage(f"{id}#{n}", passage.title, text, passage.document) for n, text in enumerate(split(passage.text))]
