"""The manual's install commands can be resolved, for every Python that we support. Nothing is installed."""

import configparser
import re
import subprocess
import sys

import pytest
from packaging.specifiers import SpecifierSet

from tests.e2e.runs import ROOT

pytestmark = pytest.mark.install


def supported_pythons():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    return list(SpecifierSet(setup["options"]["python_requires"]).filter(f"3.{minor}" for minor in range(8, 20)))


def resolve(page, python):
    """The versions that the page's `pip install` of this package would give, by name."""
    command = re.search(r"^pip install -c (\S+) '?\.(?:\[(\w+)\])?'?", (ROOT / page).read_text(), re.MULTILINE)
    constraints, extra = command.groups()
    options = ["--constraints", constraints, *(["--extra", extra] if extra else []), "--no-annotate", "--no-header"]
    target = ["--python-version", python, "--python-platform", "x86_64-manylinux_2_31"]
    uv = [sys.executable, "-m", "uv", "--no-python-downloads", "pip", "compile", "setup.cfg", *options, *target]
    done = subprocess.run(uv, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return dict(line.split("==") for line in done.stdout.splitlines())


@pytest.mark.parametrize("python", supported_pythons())
def test_the_gpu_install_resolves_to_the_cuda_that_the_manual_names(python):
    versions = resolve("docs/gpu.md", python)
    assert (versions["vllm"], versions["verl"]) == ("0.24.0", "0.9.1")
    cuda = ".".join(versions["cuda-toolkit"].split(".")[:2])
    assert f"CUDA {cuda}" in (ROOT / "docs/gpu.md").read_text()


@pytest.mark.parametrize("python", supported_pythons())
def test_the_plain_install_resolves(python):
    assert resolve("README.md", python)["verl"] == "0.9.1"
