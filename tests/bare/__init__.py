"""The first part of `make test-gpu`. It needs torch, transformers and peft, and no install, pytest or network.

python3 -m tests.bare [--device cpu]
"""

import os
import sys
import types
from pathlib import Path

ROOT = Path(__file__).parents[2]

os.environ.update(HF_HUB_OFFLINE="1", GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
# The folders as setup.cfg maps them, without the package's own `__init__`, which needs pydantic.
sys.modules["verl_arena"] = types.ModuleType("verl_arena")
sys.modules["verl_arena"].__path__ = [str(ROOT / "core"), str(ROOT)]
