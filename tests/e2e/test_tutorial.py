"""The tutorial's commands, as they are written, from an installed wheel and outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import time
import venv

import pytest

from tests.e2e.runs import ROOT, copy_checkout, end_tree
from tests.support import free_port

pytestmark = [pytest.mark.e2e, pytest.mark.tutorial]
PAGE = (ROOT / "docs/tutorial.md").read_text()
INSTALL, *COMMANDS, SERVE, ASK = re.findall(r"^```bash\n(.*?)\n```", PAGE, re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    """Starts a command in a new virtual environment. That borrows our dependencies, but not our own package."""
    folder = tmp_path_factory.mktemp("tutorial")
    clone = copy_checkout(folder / "clone")
    venv.create(folder / "env", symlinks=True)
    (packages,) = folder.glob("env/lib/python*/site-packages")
    pip = [
        sys.executable,
        "-m",
        "pip",
        "--python",
        folder / "env/bin/python",
        *INSTALL.split()[1:],
        "--no-deps",
        "--quiet",
    ]
    subprocess.run(pip, cwd=clone, check=True)
    shutil.rmtree(clone)
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    (folder / "work").mkdir()
    environment = os.environ | {
        "PATH": f"{folder / 'env/bin'}{os.pathsep}{os.environ['PATH']}",
        "PYTHONUNBUFFERED": "1",
    }

    def start(command):
        words = [ROOT / "scripts/local-only", "bash", "-c", command]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(words, cwd=folder / "work", env=environment, **streams)

    found = start("python -c 'import verl_arena; print(verl_arena.__file__)'").communicate()[0]
    assert found.startswith(str(packages))
    start.folder = folder / "work"
    return start


def output_of(process):
    """And the seconds before each line."""
    lines, waits, last = [], [], time.monotonic()
    for line in process.stdout:
        lines.append(line)
        waits.append(time.monotonic() - last)
        last = time.monotonic()
    assert process.wait() == 0, "".join(lines)
    return "".join(lines), waits


def test_from_the_install_to_a_served_team(shell):
    printed = ""
    for command in COMMANDS:
        text, waits = output_of(shell(command))
        printed += text
        # Until the first line, Python is importing verl, which takes as long as the machine is slow or busy.
        assert max(waits[1:], default=0) < 30 and waits[0] < 60, text
    assert "accelerator" not in printed and "Warning" not in printed
    assert (
        (shell.folder / "debate/workflow.py")
        .read_text()
        .endswith(re.search(r"async def debate.*?\n(?=```)", PAGE, re.S)[0])
    )
    for start in (
        "call of calculate",
        "cost   ",
        "roles   ",
        "step 2/2",
        "change since step 0",
        "the team minus opponent",
    ):
        assert f"\n{start}" in PAGE and f"\n{start}" in printed
    assert "Chart.js" in (shell.folder / "runs/debate-demo/report.html").read_text()

    port = free_port()
    server = shell(f"{SERVE} --port {port}")
    try:
        assert any(f"is at http://127.0.0.1:{port}/v1" in line for line in server.stdout)
        answer, _ = output_of(shell(ASK.replace(":8080", f":{port}")))
    finally:
        end_tree(server)
    assert json.loads(answer)["choices"][0]["message"]["content"]
