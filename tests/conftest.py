import gc
import os
import shutil

import pytest

from tests.e2e.runs import DEVICE_VARIABLE
from verl_arena import ArenaError
from verl_arena.plugins.startup import collect_less_often
from verl_arena.reward_fns.code import check
from verl_arena.utils import secrets


def pytest_configure():
    collect_less_often()
    if os.environ.get(DEVICE_VARIABLE) != "cuda":
        # Commands take a GPU if they see one, and the tests expect fp32's results. No device has this id, and
        # unlike an empty list it lets a Ray node of the cluster tests count one.
        os.environ["CUDA_VISIBLE_DEVICES"] = "999"


def pytest_collection_finish():
    # With torch and verl imported, one full collection takes longer than the short time-outs that some tests set.
    gc.freeze()


@pytest.fixture(autouse=True)
def own_secrets(monkeypatch):
    """A credential that one test has made known must not be masked in the next."""
    monkeypatch.setattr(secrets, "_remembered", set(secrets._remembered))
    monkeypatch.setattr(secrets, "_settings", dict(secrets._settings))


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a random chat model, with weights large enough that its log-probs depend on the context."""
    from benchmarks.tiny_model import save_tiny_model

    return save_tiny_model(tmp_path_factory.mktemp("tiny"), initializer_range=0.15)


@pytest.fixture(scope="module")
def browser():
    from tests.browser import start_browser

    with start_browser() as started:
        yield started


@pytest.fixture(scope="session")
def bubblewrap():
    try:
        check()
    except ArenaError as error:
        # A bwrap that works by itself means that the fault is ours.
        works = shutil.which("bwrap") and os.system("bwrap --unshare-all --unshare-user --ro-bind / / true") == 0
        if works or os.environ.get("CI"):
            raise
        pytest.skip(f"needs a working bubblewrap: {error}")
