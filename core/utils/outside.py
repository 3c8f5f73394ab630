"""Keeping credentials out of what comes from outside the run: tools, MCP servers, retrievers and endpoints."""

import contextlib
import os
import re
import sys
import threading
from collections.abc import Iterator
from typing import TextIO
from urllib.parse import parse_qsl, unquote, urlsplit, urlunsplit

from verl_arena.errors import ArenaError
from verl_arena.utils.secrets import masked, remember, without_known

_CREDENTIAL_NAME = re.compile(
    r"(api.?key|(access|auth|api).?token|secret|passw(or)?d|auth(orization)?|credentials?|cookie)$", re.IGNORECASE
)
_DOUBTFUL_NAME = re.compile(r"(key|token|pass|sig|signature|_pat)$", re.IGNORECASE)
"""As in `text_key: question`, the value of such a name may be a plain word, which results must keep."""
_RANDOM = re.compile(r"(?=.*\d|.{20})[\w.~+/=-]{8,}")
_ERROR = re.compile(r"error|exception|traceback|fail|unauthori[sz]ed|forbidden|could not", re.IGNORECASE)


def remember_named(name: str, value: str) -> None:
    """Remember the value of a variable or an option if its name is a credential's, or else any in it as a URL."""
    if _CREDENTIAL_NAME.search(name) or (_DOUBTFUL_NAME.search(name) and _RANDOM.fullmatch(value)):
        remember(value.removeprefix("Bearer "))
    elif "://" in value:
        remember_in_url(value)


def remember_in_url(url: str) -> None:
    """Remember a URL's password, and the credentials in its query."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        remember(unquote(parts.password or ""))
        for name, value in parse_qsl(parts.query):
            remember_named(name, value)


def route(url: str, path: str) -> str:
    """Return the URL with its path ending in this one. Its query stays, since that may hold a version or a key."""
    parts = urlsplit(url)
    return urlunsplit(parts._replace(path=parts.path.rstrip("/").removesuffix(path) + path))


def safe_result(text: str) -> str:
    """Mask known credentials in a result, and in one that begins as an error does, all that look like any."""
    text = encodable(text)
    first_line = text.lstrip()[:100].partition("\n")[0]
    return masked(text) if _ERROR.search(first_line) else without_known(text)


def encodable(text: str) -> str:
    """Spell out any half of a surrogate pair, which JSON and file names can hold and no tokenizer takes."""
    return text.encode(errors="backslashreplace").decode()


@contextlib.contextmanager
def masking_errors() -> Iterator[None]:
    """Mask the message of an ArenaError that leaves the block, and drop its cause, which a traceback would show."""
    try:
        yield
    except ArenaError as error:
        error.args = (masked(str(error)),)
        raise error from None


@contextlib.contextmanager
def masked_stderr() -> Iterator[TextIO]:
    """Give a file for a child process's errors. Its lines go to this process's own, masked."""
    reading, writing = os.pipe()

    def forward() -> None:
        with open(reading, encoding="utf-8", errors="replace") as lines:
            for line in lines:
                print(masked(line), end="", file=sys.__stderr__, flush=True)

    forwarder = threading.Thread(target=forward, daemon=True)
    forwarder.start()
    try:
        with open(writing, "w", encoding="utf-8") as file:
            yield file
    finally:
        # The child's last words may say why it died. A grandchild may keep the pipe open, so the wait is short.
        forwarder.join(1)
