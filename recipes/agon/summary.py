"""What the challenger reads of a draft: the text after its reasoning, without its final answer."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import pairwise
from math import isclose

from verl_arena import ArenaError, after_reasoning
from verl_arena.reward_fns.answers import Answer, find_answers
from verl_arena.reward_fns.answers.mentions import mentions, number_words, values_of
from verl_arena.reward_fns.answers.values import DIGITS, RATIO, bare, equal, number

CUT_OFF = "(The draft was cut off while it was still reasoning, so it has no summary.)"
NO_WORKING = "(The draft shows no working.)"
MASK = "[hidden]"

# The start and end of some text, and what takes its place.
Edit = tuple[int, int, str]

_FENCE = re.compile(r"^[ \t]*`{3,6}([^\n`]*)\n(.*?)(?:`{3,6}[ \t\r]*$|\Z)", re.MULTILINE | re.DOTALL)
_NOT_CODE = {"latex", "tex", "math", "markdown"}
_ANNOUNCEMENT = re.compile(r"\banswer[*_ ]{0,4}(?::|is\b:?)|^[#* ]{0,8}(?:final )?answer[* ]{0,4}$", re.I | re.M)
_CONTENT = re.compile(r"\\\[.*?\\\]|\$\$.*?\$\$|\*{0,2}[\w\\$(-]", re.DOTALL)
_VALUE = re.compile(rf"(?:(?<![\w)])-)?(?:{RATIO}|{DIGITS})")
_SENTENCE_END = re.compile(r"\n|(?<=[.!?]) +(?=[A-Z*$\\<])")
_TYPESETTING = re.compile(r"\\(?:left|right|text\w*|math[a-z]{2}|[dt]?frac|[,;!])|\$")
# Full `$$` pairs are matched too, so that the gap between two displays is not taken for an empty one.
_EMPTIED = re.compile(r"\\\[\s*\\\]|\$\$([^$]*)\$\$|</?answer>")


def summarize(text: str, hide: str = "everywhere") -> str:
    """Cuts the final-answer statement. With `hide="everywhere"`, also masks every other mention of that answer."""
    if hide not in ("everywhere", "statement"):
        raise ArenaError(f"hide must be 'everywhere' or 'statement', not {hide!r}.")
    summary = after_reasoning(text)
    if summary is None:
        return CUT_OFF
    answers, cuts = _locate(summary)
    if cuts:
        summary = _tidy(_apply(summary, cuts))
    if hide == "everywhere":
        summary = _apply(summary, [(start, end, MASK) for start, end in mentions(answers, summary)])
    return summary.strip() if re.search(r"\w", summary.replace(MASK, "")) else NO_WORKING


def stated_answer(text: str) -> str | None:
    """The answer that `summarize` hides. For a program, that is its source."""
    answers, _ = _locate(after_reasoning(text) or "")
    return answers[-1] if answers else None


def same_answer(a: str | None, b: str | None) -> bool:
    """Whether two stated answers have one value, short of algebra. No answer equals nothing."""
    return bool(a and b and (a == b or equal(values_of(a)[0], values_of(b)[0])))


def is_visible(answer: str | None, summary: str) -> bool:
    """Whether the answer's value appears in the summary, list labels aside.

    This measures the masking, so it reads the text in its own, blunter way.
    """
    if not answer or summary in (CUT_OFF, NO_WORKING):
        return False
    text = re.sub(r"(?im)^[^\w\n]{0,12}\d\d?[.)]\** +(?=\S)|\b(?:step|case|method|part) \d\d?\b", " ", summary)
    text = text.replace(MASK, "?")
    stated = values_of(answer)[0]
    if (value := number(stated)) is None:
        pieces = re.findall(r"[a-zA-Z]+|\d+|[^\s{}]", _TYPESETTING.sub(" ", stated))
        pattern = r"(?<![^\W_])" + r"[\s{}]*".join(map(re.escape, pieces)) + r"(?![^\W_])"
        return bool(pieces and re.search(pattern, _TYPESETTING.sub(" ", text), re.I if len(stated) > 1 else 0))
    text = re.sub(r"(?<=\d)(?:,|,\\! ?|\{,\}|\\,)(?=\d{3}(?!\d))", "", text)
    seen = [float(digits) for digits in re.findall(r"\d+(?:\.\d+)?|\.\d+", text)]
    seen += [count for _, count in number_words(text)]
    if value.value.denominator > 1:
        ratios = re.findall(r"(?<!\d)(\d+) ?(?:/|\}\{) ?(\d+)", text) + re.findall(r"frac ?(\d)(\d)", text)
        seen += [float(top) / float(bottom) for top, bottom in ratios if float(bottom)]
    return value.value < 1e300 and any(isclose(found, abs(value.value), rel_tol=1e-9) for found in seen)


def _locate(text: str) -> tuple[list[str], list[Edit]]:
    """The answers that the text states, the final one last, and the edits that cut those statements."""
    blocks = [block for block in _FENCE.finditer(text) if block[1].strip().lower() not in _NOT_CODE]
    prose = _apply(text, [(*block.span(), " " * len(block[0])) for block in blocks])
    if marked := find_answers(prose):
        return [answer.text for answer in marked if answer.text], list(_statements(prose, marked))
    if not blocks:
        return _announced(text) or _last_result(text)
    program = blocks[-1][2].strip()
    cuts = [(*block.span(), "") for block in blocks if block[2].strip() == program]
    # "The answer is 7" after a program may end a maths solution or explain a sample, so both are hidden.
    values, more = _announced(prose, blocks[-1].end()) or ([], [])
    if values and number(values[0]):
        return [program, *values], cuts + more
    return [program] if program else [], cuts


def _sentence_breaks(text: str) -> list[int]:
    return [0, *(match.end() for match in _SENTENCE_END.finditer(text)), len(text)]


def _statements(text: str, answers: list[Answer]) -> Iterator[Edit]:
    """Cuts the sentence around each answer, or only the answer where the sentence also holds a calculation."""
    breaks = _sentence_breaks(text)
    for answer in answers:
        start = breaks[bisect_right(breaks, answer.start) - 1]
        before = text[max(start, answer.start - 500) : answer.start]
        if answer.kind == "hashes":
            yield answer.start, answer.end, ""
        elif "=" in before and re.search(r"\d", before):
            yield answer.start, answer.end, MASK
        else:
            yield start, breaks[bisect_left(breaks, answer.end)], ""


def _announced(text: str, after: int = 0) -> tuple[list[str], list[Edit]] | None:
    """What follows the last "answer is" or "Answer:", unless those words only introduce the working."""
    announcements = list(_ANNOUNCEMENT.finditer(text, after))
    said = _CONTENT.search(text, announcements[-1].end()) if announcements else None
    if said is None:
        return None
    breaks = _sentence_breaks(text)
    start = breaks[bisect_right(breaks, announcements[-1].start()) - 1]
    end = max(said.end(), breaks[bisect_right(breaks, said.start())])
    value = _value_in(text[said.start() : end])
    if re.search(r"\d", text[end:]) and not re.search(r"\d", value):
        return None
    return [value], [(start, end, "")]


def _last_result(text: str) -> tuple[list[str], list[Edit]]:
    for start, end in reversed(list(pairwise(_sentence_breaks(text)))):
        if re.search(r"\d", text[start:end]):
            return [_value_in(text[start:end])], [(start, end, "")]
    return [], []


def _value_in(statement: str) -> str:
    """The likeliest answer in a statement: its result, what it stresses, or the first number after its verb."""
    said = statement.rpartition("=")[2]
    stressed = ["".join(groups) for groups in re.findall(r"\*\*([^*]+)\*\*|\\\((.{1,200}?)\\\)", said)]
    said = next((part for part in reversed(stressed) if re.search(r"\d", part)), said)
    plain = bare(said).strip("* ") or statement.strip()
    if not re.search(r"(?<![\\a-zA-Z])[a-zA-Z]{3}", plain):
        return plain
    for part in (re.split(r"\b(?:is|are|was|were|be|gives|get)\b", said)[-1], said, statement):
        if value := _VALUE.search(part):
            return value[0]
    return plain


def _tidy(text: str) -> str:
    """Drops what a cut leaves behind: empty delimiters, and closing words like "So the total is:"."""
    text = _EMPTIED.sub(lambda pair: pair[0] if (pair[1] or "").strip() else "", text)
    for start, end in reversed(list(pairwise(_sentence_breaks(text)))):
        words = text[start:end].strip(" \t\r\n*#.-")
        if words and (re.search(r"\d|\\\]", words) or not re.search(r"(?i)(?:\banswer|\bis|:)$", words)):
            return text[:end]
    return ""


def _apply(text: str, edits: list[Edit]) -> str:
    """Edits that overlap are merged into the first."""
    pieces: list[str] = []
    position = 0
    for start, end, replacement in sorted(edits):
        if start >= position:
            pieces += [text[position:start], replacement]
        position = max(position, end)
    return "".join(pieces) + text[position:]
