"""Seeds that depend on what is being drawn, never on the order in which things happen."""

import hashlib
import json


def derive_seed(*parts: str | int) -> int:
    """Hash `parts` into a 63-bit seed. It is the same in every process, and different parts give unrelated seeds."""
    digest = hashlib.blake2b(json.dumps(parts).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "big") >> 1
