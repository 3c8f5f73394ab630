"""Reasoning blocks. Other families' markers are rewritten to these two when a turn is decoded."""

OPEN = "<think>"
CLOSE = "</think>"


def after_reasoning(text: str) -> str | None:
    """The text after the last reasoning block: all of it if there is none, and None if one is left open.

    The opening marker is often missing, because the chat template writes it.
    """
    tail = text.rpartition(CLOSE)[2]
    return None if OPEN in tail else tail


def last_block(text: str, tag: str) -> str | None:
    """What the last `<tag>...</tag>` after the reasoning holds. None if there is none, or it is open or empty."""
    _, opened, rest = (after_reasoning(text) or "").rpartition(f"<{tag}>")
    inside, closed, _ = rest.partition(f"</{tag}>")
    return (inside.strip() or None) if opened and closed else None
