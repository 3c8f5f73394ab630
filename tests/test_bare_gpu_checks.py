"""The first part of `make test-gpu` passes on a CPU, with none of our other dependencies."""

import subprocess
import sys

from tests.e2e.runs import ROOT

ABSENT = ["verl", "ray", "vllm", "pydantic", "omegaconf", "hydra", "datasets", "tensordict", "pytest", "tantivy"]


def test_the_checks_need_only_torch_transformers_and_peft(tmp_path):
    # None in sys.modules makes a package look as if it were not installed, also in the processes that are spawned.
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({ABSENT}))\n")
    command = ["env", f"PYTHONPATH={tmp_path}", sys.executable, "-m", "tests.bare", "--device", "cpu"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("passed  ") == 3
