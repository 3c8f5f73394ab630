"""Keeping credentials out of text that goes to a model, a log or a page."""

import os
import re
from collections.abc import Mapping
from urllib.parse import quote

MASK = "***"
SHORTEST = 6
"""A shorter value, such as vLLM's usual key `EMPTY`, is too likely to be a part of ordinary text."""
Known = tuple[set[str], dict[str, str]]

_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD)$", re.IGNORECASE)
_NAME = r"[\w-]{0,40}(?:key|token|secret|password|passwd|sig|signature|auth|credential|appid)"
_HEADER = r"authorization|[\w-]{0,40}(?:api[-_]?key|(?:access|auth)[-_]token|secret|password)"
_BEFORE_A_CREDENTIAL = (
    re.compile(rf"([?&;]{_NAME}=)[^&#\s'\"<>]+", re.IGNORECASE),
    re.compile(r"(://[^/\s:@]{0,200}:)[^/\s]{1,500}(?=@)"),
    re.compile(r"(\bBearer )[\w.~+/=-]{8,}"),
    re.compile(rf"(\b(?:{_HEADER})['\"]?(?:=|: ?)b?['\"]?(?:Bearer |Basic )?)[\w.~+/=*-]{{3,}}", re.IGNORECASE),
)
_KEY = re.compile(
    r"(?:^token|(?:access|api|auth|bearer|hf)[-_]?token|(?:access|api|private|secret)[-_]?key"
    r"|authorization|credentials?|passwd|password|secret)$",
    re.IGNORECASE,
)
_remembered: set[str] = set()
_settings: dict[str, str] = {}
"""The values that the config takes from the environment, each with the text that stands for it."""


def remember(value: str | None) -> None:
    """Treat a value as a credential from now on, in this process."""
    if value and len(value) >= SHORTEST:
        _remembered.add(value)


def remember_settings(stand_ins: Mapping[str, str]) -> None:
    """Have `masked` replace these values. They may be harmless, as a folder is, so a tool's results keep them."""
    _settings.update({value: stand_in for value, stand_in in stand_ins.items() if len(value) >= SHORTEST})


def known() -> Known:
    """Return all that this process remembers, for another process of the run to `learn`."""
    return set(_remembered), dict(_settings)


def learn(known_elsewhere: Known) -> None:
    credentials, settings = known_elsewhere
    _remembered.update(credentials)
    _settings.update(settings)


def credentials_in_environment() -> dict[str, str]:
    """Return the variables that look like credentials by both name and value, which `PROMPT_KEY=question` does not."""
    return {name: value for name, value in os.environ.items() if _VARIABLE.search(name) and looks_random(value)}


def names_credential(key: str) -> bool:
    """Tell whether a config key is one for a credential: `api_key` is, and `stop_token` and `answer_key` are not."""
    return bool(_KEY.search(key))


def holds_credential(text: str) -> bool:
    """Tell whether the text has a credential in a URL or a header."""
    return any(pattern.search(text) for pattern in _BEFORE_A_CREDENTIAL)


def without_known(text: str) -> str:
    """Mask the credentials that this process knows, and change nothing else."""
    credentials = {*_remembered, *credentials_in_environment().values()}
    return _replaced(text, dict.fromkeys(credentials, MASK))


def masked(text: str) -> str:
    """Mask all that may be a credential in an error or a log: known values, and those in a URL or a header."""
    text = without_known(_replaced(text, _settings))
    for pattern in _BEFORE_A_CREDENTIAL:
        text = pattern.sub(rf"\1{MASK}", text)
    return text


def looks_random(value: str) -> bool:
    """Tell whether a value is long or mixed enough to be a credential, and not a word."""
    has_digit = any(character.isdigit() for character in value)
    return len(value) >= 20 or (len(value) >= 8 and has_digit)


def _replaced(text: str, stand_ins: Mapping[str, str]) -> str:
    # One value may hold another, so the longest goes first.
    for value in sorted(stand_ins, key=len, reverse=True):
        for spelling in (value, quote(value, safe="")):
            text = text.replace(spelling, stand_ins[value])
    return text
