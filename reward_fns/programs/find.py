"""Finding the program in an answer's fenced blocks."""

import re
import textwrap
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from verl_arena.text.reasoning import after_reasoning

# Within a line, a fence opens a block only if at most a language follows: prose may mention one.
_OPENING = re.compile(r"^[ \t>]*(?P<fence>`{3,}|~{3,})(?P<info>[^`]*)$|(?<!`)(?P<late>`{3,})(?P<word> ?[\w+#]*)\s*$")
_PYTHON = re.compile(r"[ \t]*\{?[ \t]*\.?(?:python|py)3?(?![a-z0-9])", re.IGNORECASE)
_LOOKS_LIKE_CODE = re.compile(r"^[ \t]*(?:def|class|import|from) |\bprint\(", re.MULTILINE)
_DEFINITION = re.compile(r"^[ \t]*(?:(?:async def|def|class) +(\w+)|(\w+) *= ?lambda\b)", re.MULTILINE)
_TEST_NAME = re.compile(r"(?:run_?)?tests?(?:_\w*)?|check|Test\w*|\w+Test(?:s|Case)?")
_TESTING = re.compile(r"^[ \t]*(?:assert\b|self\.assert|(?:import|from) (?:unittest|pytest)\b)", re.MULTILINE)
_READING = re.compile(r"\binput\(|\bstdin\.(?:buffer|read)|\bin sys\.stdin|\bopen\(0")
_INDENTED = re.compile(r"^[ \t].*", re.MULTILINE)


@dataclass(frozen=True)
class _Block:
    info: str
    text: str
    closed: bool = True


def find_program(text: str, wanted: Collection[str] | None = None) -> str | None:
    """The last Python block after the reasoning. One left open is a cut-off answer, so no earlier block stands in.

    Blocks with no language count where none is marked as Python. A block that only holds tests gives way to an earlier
    one. `wanted` holds the names that the tests call, if they call any: the last block to define the most is taken.
    """
    blocks = list(_blocks(after_reasoning(text) or ""))
    candidates = [block for block in blocks if _PYTHON.match(block.info)]
    if not candidates:
        unmarked = [block for block in blocks if not block.info.strip()]
        candidates = [block for block in unmarked if len(unmarked) == 1 or _LOOKS_LIKE_CODE.search(block.text)]
    if not candidates or not candidates[-1].closed:
        return None
    candidates.sort(key=lambda block: _fitness(textwrap.dedent(block.text), wanted))
    program = textwrap.dedent(candidates[-1].text)
    return program if program.strip() else None


def _fitness(code: str, wanted: Collection[str] | None) -> tuple[int, bool, bool]:
    """Return a key that is larger for a block that is more likely to be the program."""
    defined = _defined(code)
    outermost = _defined(_INDENTED.sub("", code))
    has_own_code = not all(map(_TEST_NAME.fullmatch, outermost))
    only_tests = bool(_TESTING.search(code) or outermost) and not has_own_code and not _READING.search(code)
    if wanted is None:
        return 0, not only_tests, True
    return len(defined.intersection(wanted)), not only_tests, bool(defined)


def _defined(code: str) -> set[str]:
    return {function or assigned for function, assigned in _DEFINITION.findall(code)}


def _blocks(text: str) -> Iterator[_Block]:
    fence = info = ""
    lines: list[str] = []
    for line in text.split("\n"):
        opening = _OPENING.search(line)
        if fence and line.lstrip().startswith(fence) and _PYTHON.match(line.lstrip().lstrip(fence[0])):
            fence = ""  # The block before was given up.
        if not fence:
            if opening:
                fence, info = opening["fence"] or opening["late"], opening["info"] or opening["word"] or ""
                lines = []
        elif (last := _before_closing(line, fence)) is not None:
            yield _Block(info, "\n".join([*lines, last]))
            fence = ""
        else:
            lines.append(line)
    if fence:
        yield _Block(info, "\n".join(lines), closed=False)


def _before_closing(line: str, fence: str) -> str | None:
    """None unless the line closes the block: the fence begins it, or ends it but for a closing tag."""
    if line.lstrip().startswith(fence):
        return ""
    trimmed = re.sub(r"</\w+>$", "", line.rstrip()).rstrip()
    return trimmed.rstrip(fence[0]) if trimmed.endswith(fence) else None
