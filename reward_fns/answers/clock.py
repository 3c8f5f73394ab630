"""Times of day. Algebra reads a colon as a division, and so would take 4:30 for 2:15."""

import re

_TIME = re.compile(
    r"(?P<hour>[012]?\d)(?::(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d))?)?(?:\(?(?P<half>[ap])\.?m\.?\)?)?",
    re.IGNORECASE,
)


def same_time(first: str, second: str) -> bool | None:
    """Compare two answers of which at least one is a time, or else return None. Either may omit a.m. or p.m."""
    a, b = _time(first), _time(second)
    if not (_is_clearly_a_time(a) or _is_clearly_a_time(b)):
        return None
    if not (a and b):
        # 5:12 may also be a ratio, which matches the fraction of the same terms.
        return _terms(first) == _terms(second)
    if any(int(a[part] or 0) != int(b[part] or 0) for part in ("minute", "second")):
        return False
    if a["half"] and b["half"]:
        return _hour_of_day(a) == _hour_of_day(b)
    return int(a["hour"]) == int(b["hour"]) or _hour_of_day(a) == _hour_of_day(b)


def _time(text: str) -> re.Match[str] | None:
    return _TIME.fullmatch(re.sub(r"[ {}]", "", text))


def _is_clearly_a_time(time: re.Match[str] | None) -> bool:
    return bool(time and (time["minute"] or time["half"]))


def _hour_of_day(time: re.Match[str]) -> int:
    hour = int(time["hour"])
    if not time["half"] or hour > 12:
        return hour
    return hour % 12 + (12 if time["half"].lower() == "p" else 0)


def _terms(ratio: str) -> list[str]:
    return re.split(r"[:/]", re.sub(r"^\\frac\{(\d+)\}\{(\d+)\}$", r"\1/\2", ratio.replace(" ", "")))
