"""Upstream's warnings that say nothing to the user of one of our runs."""

import logging
import re
import sys


def hide_accelerator_warnings() -> None:
    """verl looks for an accelerator as it is imported. Our own header says which hardware the run has."""
    logger = logging.getLogger("verl.plugin.platform.platform_manager")
    logger.addFilter(_is_news)


def names_our_run() -> bool:
    """Of this process's command line, since there is no config yet. A plain verl run keeps its warnings."""
    return any(re.match(r"\+\+?(?:recipe|arena)=", word) for word in sys.argv) or sys.argv[0].endswith("verl-arena")


def _is_news(record: logging.LogRecord) -> bool:
    return not re.search("No supported accelerator|is registered but not available", record.getMessage())
