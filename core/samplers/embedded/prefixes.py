"""Which cached prompt each new one can take its start from."""

import bisect
import os
from collections.abc import Mapping
from typing import NamedTuple

Prompt = tuple[int, ...]

_WORTH_COPYING = 8
"""Tokens."""


class Fill(NamedTuple):
    """A prompt to put into a slot. Its first `shared` positions are copied from the slot `donor`."""

    slot: int
    length: int
    donor: int = 0
    shared: int = 0


def plan_fills(cached: Mapping[int, Prompt], new: Mapping[int, Prompt]) -> list[Fill]:
    """Both give one policy's prompts by slot, and the new ones are distinct. A donor is cached, or comes earlier.

    Only a prompt that is cached already is shared whole, since any other needs a pass for its last token's logits.
    """
    known = sorted((prompt, slot) for slot, prompt in cached.items())
    fills = []
    for slot, prompt in new.items():
        # In sorted order, the longest common prefix is with a neighbour.
        place = bisect.bisect_left(known, (prompt, -1))
        neighbours = known[max(0, place - 1) : place + 1]
        fill = Fill(slot, len(prompt))
        for other, donor in neighbours:
            shared = len(prompt) if other == prompt else len(os.path.commonprefix([prompt[:-1], other]))
            if shared > fill.shared and (shared >= _WORTH_COPYING or other == prompt):
                fill = Fill(slot, len(prompt), donor, shared)
        fills.append(fill)
        known.insert(place, (prompt, slot))
    return fills
