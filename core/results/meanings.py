"""What a metric means, in a sentence."""

import functools
import re
from importlib import resources

import yaml

UNKNOWN = "A metric that the recipe logs."


@functools.cache
def meanings() -> dict[str, str]:
    """Return the sentences by pattern, in which * stands for a name."""
    return dict(yaml.safe_load((resources.files("verl_arena.configs") / "metrics.yaml").read_text("utf-8")))


def meaning_of(key: str) -> str:
    # The name of a file or a source may have slashes.
    plain = re.sub(r"^(source|file)/.+/(?=[^/]+$)", r"\1/NAME/", key.removeprefix("val/"))
    for pattern, text in meanings().items():
        if any(re.fullmatch(re.escape(pattern).replace(r"\*", "[^/]+"), name) for name in (plain, f"train/{plain}")):
            return text
    return UNKNOWN
