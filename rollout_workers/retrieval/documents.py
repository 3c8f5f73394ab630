"""A text, Markdown, LaTeX or PDF file as titled sections."""

import logging
import re
from pathlib import Path

from verl_arena.data.files import read_text
from verl_arena.errors import ArenaError

SUFFIXES = (".txt", ".text", ".rst", ".md", ".markdown", ".tex", ".pdf")
MAX_BYTES = 2**26

_FRONT_MATTER = re.compile(r"\A---\n((?:\w[^\n]*\n|[ -][^\n]*\n){1,100}?)---\n")
_HEADING = re.compile(r"(#{1,6})[ \t]+(\S.*)")
_SECTION = re.compile(r"\\(?:chapter|section|subsection)\*?\{((?:[^{}]|\{[^{}]*\})*)\}")
_TITLE = re.compile(r"\\title(?:\[[^]]*\])?\{((?:[^{}]|\{[^{}]*\})*)\}")


def sections(path: Path) -> list[tuple[str, str]]:
    """(title, text) pairs. A title is the document's own or the file's name, and then the section's heading."""
    if path.stat().st_size > MAX_BYTES:
        raise ArenaError(f"it is over the limit of {MAX_BYTES:,} bytes for one document")
    reader = {".md": _markdown, ".markdown": _markdown, ".tex": _latex, ".pdf": _pdf}.get(path.suffix.lower())
    title, parts = reader(path) if reader else ("", [("", read_text(path))])
    title = " ".join(title.split()) or re.sub(r"[_-]+", " ", path.stem)
    return [(f"{title}: {heading}" if heading not in ("", title) else title, text) for heading, text in parts]


def _markdown(path: Path) -> tuple[str, list[tuple[str, str]]]:
    text = read_text(path)
    title = ""
    fenced = False
    if front := _FRONT_MATTER.match(text):
        named = re.search(r"^title:(.*)", front[1], re.MULTILINE)
        text = text[front.end() :]
        title = named[1].strip(" \"'") if named else ""
    parts: list[tuple[str, list[str]]] = [("", [])]
    for line in text.split("\n"):
        fenced ^= line.lstrip().startswith(("```", "~~~"))
        if not fenced and (heading := _HEADING.match(line)):
            parts.append((heading[2].rstrip(" #"), []))
            title = title or (parts[-1][0] if heading[1] == "#" else "")
        else:
            parts[-1][1].append(line)
    return title, [(heading, "\n".join(lines)) for heading, lines in parts]


def _latex(path: Path) -> tuple[str, list[tuple[str, str]]]:
    from pylatexenc.latex2text import LatexNodes2Text

    def plain(latex: str) -> str:
        try:
            return LatexNodes2Text(math_mode="verbatim").latex_to_text(latex)
        except Exception:
            # It fails in many ways on macros that are used in unusual forms. The source is still readable.
            return latex

    source = re.sub(r"(?<!\\)%.*", "", read_text(path))
    body = source.rpartition(r"\begin{document}")[2].partition(r"\end{document}")[0]
    opening, *rest = _SECTION.split(_TITLE.sub("", body).replace(r"\maketitle", ""))
    title = _TITLE.search(source)
    parts = [(" ".join(plain(name).split()), plain(text)) for name, text in zip(rest[::2], rest[1::2], strict=True)]
    return plain(title[1]) if title else "", [("", plain(opening)), *parts]


def _pdf(path: Path) -> tuple[str, list[tuple[str, str]]]:
    try:
        from pypdf import PdfReader
    except ImportError:
        raise ArenaError("reading PDF files needs the `pdf` extra, or `pip install pypdf`") from None
    logging.getLogger("pypdf").setLevel(logging.ERROR)
    try:
        reader = PdfReader(path)
        text = "\n\n".join(page.extract_text() for page in reader.pages)
        return str(reader.metadata and reader.metadata.title or ""), [("", text)]
    except Exception as error:
        # A damaged file surfaces as any kind of exception.
        raise ArenaError(f"it is not a readable PDF file: {error}") from None
