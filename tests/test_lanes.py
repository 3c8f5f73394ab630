"""No test is left without a `make` target, and no target that needs no GPU is left out of CI."""

import re

from tests.e2e.runs import ROOT

TARGETS = set(re.findall(r"\btest-([\w-]+)", re.search(r"^\.PHONY:.*", (ROOT / "Makefile").read_text(), re.M)[0]))


def test_make_test_leaves_out_exactly_the_markers_that_have_a_target():
    left_out = re.findall(r"not (\w+)", re.search(r"^addopts.*", (ROOT / "pyproject.toml").read_text(), re.M)[0])
    assert set(left_out) == TARGETS - {"gpu-bare"}


def test_ci_runs_every_lane_but_the_gpus_and_the_long_run():
    commands = re.sub(r"#.*", "", (ROOT / ".ci/run").read_text())
    assert TARGETS - set(re.findall(r"\btest-([\w-]+)", commands)) == {"gpu", "gpu-bare", "memory"}
