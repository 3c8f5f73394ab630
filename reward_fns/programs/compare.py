"""Whether what a program printed or returned is what was expected."""

import math
import re
from decimal import Decimal
from typing import Any

_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,4})?", re.ASCII)
_DECIMAL = re.compile(r"[-+]?\d*\.\d+(?:[eE][-+]?\d{1,4})?", re.ASCII)


def has_decimals(expected: str) -> bool:
    return "." in expected and any(map(_DECIMAL.fullmatch, expected.split()))


def same_output(printed: str, expected: str, tolerance: float | None) -> bool:
    """Word by word. With a tolerance, numbers are compared by their values."""
    given, wanted = printed.split(), expected.split()
    if given == wanted or tolerance is None or len(given) != len(wanted):
        return given == wanted
    return all(a == b or _same_word(a, b, tolerance) for a, b in zip(given, wanted, strict=True))


def same_value(returned: Any, expected: Any, tolerance: float) -> bool:
    """Both have been through JSON."""
    if isinstance(returned, list) and isinstance(expected, list):
        pairs = zip(returned, expected, strict=False)
        return len(returned) == len(expected) and all(same_value(a, b, tolerance) for a, b in pairs)
    if isinstance(returned, dict) and isinstance(expected, dict):
        same_keys = returned.keys() == expected.keys()
        return same_keys and all(same_value(returned[key], expected[key], tolerance) for key in expected)
    if isinstance(expected, float) and type(returned) in (int, float):
        return _close(Decimal(returned), Decimal(expected), tolerance)
    return bool(returned == expected)


def _same_word(given: str, wanted: str, tolerance: float) -> bool:
    if not (_NUMBER.fullmatch(given) and _NUMBER.fullmatch(wanted)):
        return False
    return _close(Decimal(given), Decimal(wanted), tolerance)


def _close(a: Decimal, b: Decimal, tolerance: float) -> bool:
    """Two whole numbers must be equal, however large they are."""
    if not (a.is_finite() and b.is_finite()) or (a == a.to_integral_value() and b == b.to_integral_value()):
        return a == b
    return math.isfinite(a) and math.isclose(a, b, rel_tol=tolerance, abs_tol=tolerance)
