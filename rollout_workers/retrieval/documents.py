"""A text, Markdown, LaTeX or PDF file as titled sections."""

import contextlib
import logging
import re
from pathlib import Path

import yaml

from verl_arena.data.text import read_text
from verl_arena.errors import ArenaError, explained

SUFFIXES = (".txt", ".text", ".rst", ".md", ".markdown", ".tex", ".pdf")
MAX_BYTES = 2**26

_FRONT_MATTER = re.compile(r"\A---[ \t]*\n((?:[^\n]*\n){1,100}?)(?:---|\.\.\.)[ \t]*\n")
_FIELD = re.compile(r"[\w-]+:(?: |$)|[ \t#-]|$")
_PROSE_FIELDS = ("subtitle", "abstract", "summary", "description")
_LITERAL = re.compile(
    r"\\(?:url|nolinkurl|path)\{(?P<url>[^{}]*)\}|\\href\{(?P<target>[^{}]*)\}\{(?P<label>[^{}]*)\}"
    r"|\\(?:verb\*?|lstinline)(?P<mark>[^\w\s{\[])(?P<inline>[^\n]*?)(?P=mark)"
    r"|\\begin\{(?P<kind>verbatim|lstlisting|minted)\}(?P<block>.*?)\\end\{(?P=kind)\}"
    r"|(?P<escape>\\[\\%])|%[^\n]*",
    re.DOTALL,
)
_HELD = re.compile("\ufdd0(\\d+)\ufdd0")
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
    title, text = _without_front_matter(read_text(path))
    fenced = False
    parts: list[tuple[str, list[str]]] = [("", [])]
    for line in text.split("\n"):
        fenced ^= line.lstrip().startswith(("```", "~~~"))
        if not fenced and (heading := _HEADING.match(line)):
            parts.append((re.sub(r"\s#+$", "", heading[2].rstrip()).rstrip(), []))
            title = title or (parts[-1][0] if heading[1] == "#" else "")
        else:
            parts[-1][1].append(line)
    return title, [(heading, "\n".join(lines)) for heading, lines in parts]


def _without_front_matter(text: str) -> tuple[str, str]:
    """The title, and the rest with any abstract before it. Prose between two rules is no front matter."""
    front = _FRONT_MATTER.match(text)
    if not front or not all(map(_FIELD.match, front[1].splitlines())):
        return "", text
    try:
        fields = yaml.load(front[1], yaml.BaseLoader)
    except yaml.YAMLError:
        fields = dict(re.findall(r"^(\w+): *(.*)", front[1], re.MULTILINE))  # As with a colon in the title.
    if not isinstance(fields, dict):
        return "", text
    prose = [fields[name] for name in _PROSE_FIELDS if isinstance(fields.get(name), str)]
    return str(fields.get("title", "")), "\n\n".join([*prose, text[front.end() :]])


def _latex(path: Path) -> tuple[str, list[tuple[str, str]]]:
    from pylatexenc.latex2text import LatexNodes2Text

    held: list[str] = []

    def hold(found: re.Match[str]) -> str:
        """A comment goes. An address or code, in which % begins none, is set aside until the rest is converted."""
        if found["escape"] or found[0].startswith("%"):
            return found["escape"] or ""
        held.append(found["url"] or found["target"] or found["inline"] or found["block"] or "")
        place = f"\ufdd0{len(held) - 1}\ufdd0"
        return f"{found['label']} ({place})" if found["target"] else place

    def plain(latex: str) -> str:
        # It fails in many ways on macros that are used in unusual forms. The source is still readable.
        with contextlib.suppress(Exception):
            latex = LatexNodes2Text(math_mode="verbatim").latex_to_text(latex)
        return _HELD.sub(lambda found: held[int(found[1])], latex)

    source = _LITERAL.sub(hold, read_text(path).replace("\ufdd0", ""))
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
    with explained("it is not a readable PDF file"):
        reader = PdfReader(path)
        text = "\n\n".join(page.extract_text() for page in reader.pages)
        return str(reader.metadata and reader.metadata.title or ""), [("", text)]
