"""The grammars in which models write a call's arguments. A text that does not follow one raises a ValueError."""

import json
import re
from dataclasses import dataclass

from verl_arena.toolkit.values import JSON

_GEMMA_TOKEN = re.compile(
    r"\s*(?:"
    r"(?P<mark>[{}\[\],:])"
    r'|<\|"\|>(?P<text>.*?)<\|"\|>'
    r'|(?P<json>"(?:[^"\\]|\\.)*")'
    r"|(?P<bare>(?:(?!<\|)[^{}\[\],])+))",
    re.DOTALL,
)
_GEMMA_KEY = re.compile(r'((?:(?!<\|)[^{}\[\],:"])+):')
_JSON_WORD = re.compile(r"true|false|null|-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")


def expect(pattern: str, text: str, position: int) -> re.Match[str]:
    """Match a pattern that must come next, after any whitespace."""
    found = re.compile(rf"\s*(?:{pattern})").match(text, position)
    if not found:
        raise ValueError(f"{pattern} is missing")
    return found


def json_value(text: str, position: int) -> tuple[str, int]:
    """Return the JSON value that comes next as it is written, and where it ends."""
    start = expect("", text, position).end()
    try:
        _, end = JSON.raw_decode(text, start)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    return text[start:end], end


def json_call(text: str, position: int) -> tuple[str, str | None, int]:
    """Read an object with a `name`. Return that, its `arguments` or `parameters` as written, and where it ends."""
    members: dict[str, str] = {}
    separator = expect(r"\{", text, position)
    while not separator[0].endswith("}"):
        key, position = json_value(text, separator.end())
        members[key], position = json_value(text, expect(":", text, position).end())
        separator = expect("[,}]", text, position)
    name = JSON.decode(members.get('"name"', "null"))
    if not isinstance(name, str):
        raise ValueError("it has no name")
    return name, members.get('"arguments"', members.get('"parameters"')), separator.end()


def gemma_object(text: str, position: int) -> tuple[str, int]:
    """Translate Gemma's `{key:<|"|>text<|"|>,other:[1,2]}` into JSON. Return that, and where the object ends."""
    position = expect(r"\{", text, position).end()
    pieces, brackets = ["{"], ["{"]
    while brackets:
        wants_key = brackets[-1] == "{" and pieces[-1] in ("{", ",")
        if wants_key and (key := _GEMMA_KEY.match(text, position)):
            pieces.append(quoted(key[1].strip()) + ":")
            position = key.end()
            continue
        token = _GEMMA_TOKEN.match(text, position)
        if not token:
            raise ValueError("it is not closed")
        pieces.append(_gemma_as_json(token))
        position = token.end()
        if token["mark"] in ("{", "["):
            brackets.append(token["mark"])
        elif token["mark"] in ("}", "]"):
            brackets.pop()
    written, _ = json_value("".join(pieces), 0)
    return written, position


def _gemma_as_json(token: re.Match[str]) -> str:
    if token["text"] is not None:
        return quoted(token["text"])
    if token["bare"] is None:
        return token["mark"] or token["json"]
    word = token["bare"].strip()
    usual = {"None": "null", "True": "true", "False": "false"}.get(word, word)
    return usual if _JSON_WORD.fullmatch(usual) else quoted(word)


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


@dataclass(frozen=True)
class TaggedForm:
    """A call whose values stand between tags, with no quotes and no escapes. Each field is a regular expression."""

    head: str
    """The start of a call. Its group is the tool's name."""
    before_value: str
    """Its first group is the parameter's name."""
    after_value: str
    tail: str
    """The end of a call."""

    def read(self, text: str, position: int) -> tuple[str, list[tuple[re.Match[str], str]], int]:
        """Return the tool's name, each parameter's opening tag with its value, and where the call ends."""
        head = expect(self.head, text, position)
        opening = re.compile(rf"\s*{self.before_value}")
        # A value may hold any tag. It ends only at a closing one that the next parameter or the call's end follows.
        closing = re.compile(rf"{self.after_value}(?=\s*(?:{self.before_value}|{self.tail}))")
        values, position = [], head.end()
        while before := opening.match(text, position):
            after = closing.search(text, before.end())
            if not after:
                raise ValueError("a value is not closed")
            values.append((before, text[before.end() : after.start()]))
            position = after.end()
        return head[1], values, expect(self.tail, text, position).end()
