"""Seeds that depend on what is being drawn, never on the order in which things happen."""

import hashlib
import json


def derive_seed(*parts: str | int) -> int:
    """A 63-bit seed that is the same in every process, and unrelated for any other parts."""
    digest = hashlib.blake2b(json.dumps(parts).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "big") >> 1
