"""Keeping a run that has a Ray of its own on this machine: no outward port, usage report or cloud look-up."""

import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ray._private import ray_constants
from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled

from verl_arena.plugins import rendezvous
from verl_arena.utils.variables import with_variables

NO_USAGE_REPORTS = {"VLLM_NO_USAGE_STATS": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
_ON_LOOPBACK = {
    # Despite its name, this switch makes Ray use 127.0.0.1 on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    **rendezvous.ON_LOOPBACK,
}


@contextmanager
def on_this_machine() -> Iterator[None]:
    """Have a Ray that is started in the block, and all its workers, listen on loopback only.

    Ray's own processes get another HOME. Its workers need the real one in their `runtime_env`.
    """
    with tempfile.TemporaryDirectory(prefix="verl-arena-", ignore_cleanup_errors=True) as home:
        _furnish(Path(home))
        with with_variables({**_ON_LOOPBACK, "HOME": home, "PYTHONUSERBASE": site.getuserbase()}):
            # verl imports Ray before any plugin, so in this process Ray has read the switch already.
            before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
            try:
                yield
            finally:
                ray_constants.ENABLE_RAY_CLUSTER = before


def _furnish(home: Path) -> None:
    # Ray asks the clouds' metadata services where it runs, even with usage statistics off, unless it finds this file.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n", encoding="utf-8")
    # Ray's token must be in the real home, where the workers and the user's `ray` commands look for it.
    ensure_token_if_auth_enabled()
    (home / ".ray").symlink_to(Path.home() / ".ray")
