"""Reasoning blocks. Other families' markers are rewritten to these two when a turn is decoded."""

OPEN = "<think>"
CLOSE = "</think>"


def after_reasoning(text: str) -> str | None:
    """Return the text after the last reasoning block, or None if a reasoning block is left unclosed.

    Text without reasoning is returned whole. The opening `<think>` may be missing, because the chat template often
    writes it.
    """
    tail = text.rpartition(CLOSE)[2]
    return None if OPEN in tail else tail


def last_block(text: str, tag: str) -> str | None:
    """Return the content of the last `<tag>...</tag>` block after the reasoning.

    Return None if there is no such block, or if it is unclosed or empty.
    """
    _, opened, rest = (after_reasoning(text) or "").rpartition(f"<{tag}>")
    inside, closed, _ = rest.partition(f"</{tag}>")
    return (inside.strip() or None) if opened and closed else None
