"""Finds where a text mentions an answer, however it is spelt there."""

import re
from collections.abc import Iterator
from dataclasses import replace

from verl_arena.reward_fns.answers.values import DIGITS, RATIO, Number, bare, equal_numbers, number

Span = tuple[int, int]

# A response that marks more answers than this is listing, and each one costs a pass over the text.
_MOST_ANSWERS = 8
_LIST_LABEL = re.compile(
    r"^[ \t>#*-]{0,12}\(?\d\d?[.)]\** +(?=\S)|\b(?:step|case|method|part) \d\d?(?![\d%]|[.,]\d)", re.I | re.M
)
_SMALL = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_WORDS = {word: count for count, word in enumerate(f"{_SMALL} seventeen eighteen nineteen".split())}
_TENS = {"twenty": 20, "thirty": 30, "forty": 40, "fifty": 50, "sixty": 60, "seventy": 70, "eighty": 80, "ninety": 90}
_NUMBER_WORD = re.compile(
    rf"\b(?:({'|'.join(_TENS)})(?:[- ]({'|'.join(_WORDS)}))?|({'|'.join(_WORDS)}))\b", re.I | re.A
)
_TOKEN = re.compile(r"\\[a-zA-Z]+|\\.|[a-zA-Z]+|\d+(?:\.\d+)?|[^\s{}$*]")
_SILENT = re.compile(r"\\(?:left|right|text\w*|mathrm|mathbf|displaystyle|cdot|[,;:! ])")
_SPELLINGS = {"\\dfrac": "\\frac", "\\tfrac": "\\frac", "π": "\\pi", "√": "\\sqrt", "\N{MINUS SIGN}": "-"}


def mentions(answers: list[str], text: str) -> list[Span]:
    """The spans that give one of the answers away, list labels aside. A number matches whatever its sign."""
    spans: list[Span] = []
    values = dict.fromkeys(value for answer in reversed(answers) for value in values_of(answer))
    for value in list(values)[:_MOST_ANSWERS]:
        plain = number(value)
        spans += _number_mentions(plain, text) if plain else _expression_mentions(value, text)
    labels = {place for label in _LIST_LABEL.finditer(text) for place in range(*label.span())}
    return [span for span in spans if span[0] not in labels]


def values_of(answer: str) -> list[str]:
    """What an answer comes to (5 for `x = 5`), followed by its items if it is a list without brackets."""
    whole = bare(answer)
    if "\n" in answer or number(whole):
        return [answer]
    items = re.split(r",|\\text\{ ?(?:and|or) ?\}| and | or ", whole) if not re.search(r"[(\[]", whole) else [whole]
    items = [re.sub(r"^ ?\\?[a-zA-Z]+(?:_\w|\(\w\))? ?=", "", item).strip() for item in items]
    return items if len(items) == 1 else [whole, *items]


def number_words(text: str) -> Iterator[tuple[Span, int]]:
    """The English numbers below a hundred."""
    for match in _NUMBER_WORD.finditer(text):
        yield match.span(), sum(_TENS.get(word) or _WORDS[word] for word in re.findall(r"\w+", match[0].lower()))


def _number_mentions(answer: Number, text: str) -> Iterator[Span]:
    size = replace(answer, value=abs(answer.value))
    patterns = [DIGITS]
    # 12/4 is working towards a whole number, but 3/4 is a way to write 0.75.
    if size.value.denominator > 1:
        patterns.append(rf"(?<![\d.])(?:{RATIO})")
    for pattern in patterns:
        for match in re.finditer(pattern, text):
            found = number(match[0] + "%" * text.startswith(("%", "\\%"), match.end()))
            if found and equal_numbers(replace(found, value=abs(found.value)), size):
                yield match.span()
    yield from (span for span, count in number_words(text) if count == size.value)


def _expression_mentions(answer: str, text: str) -> Iterator[Span]:
    wanted = [token for token, _ in _tokens(answer)]
    if not wanted:
        return
    found = _tokens(text)
    tokens = [token for token, _ in found]
    for first in range(len(tokens) - len(wanted) + 1):
        if tokens[first] == wanted[0] and tokens[first : first + len(wanted)] == wanted:
            start, end = found[first][1][0], found[first + len(wanted) - 1][1][1]
            while text.startswith("}", end) and text.count("{", start, end) > text.count("}", start, end):
                end += 1
            yield start, end


def _tokens(text: str) -> list[tuple[str, Span]]:
    """The symbols that carry meaning. Words lose their case; single letters are variables, and keep it."""
    return [
        (_SPELLINGS.get(match[0], match[0].lower() if len(match[0]) > 1 else match[0]), match.span())
        for match in _TOKEN.finditer(text)
        if not _SILENT.fullmatch(match[0])
    ]
