"""The package's shape, and what installing it does to plain verl."""

import ast
import configparser
import inspect
import itertools
import os
import re
import shutil
import subprocess
import sys

import pytest

import verl_arena
from tests.e2e.runs import ROOT

FOLDERS = ["core", "configs", "plugins", "recipes", "reward_fns", "rollout_workers", "tools"]


def python(*arguments, cwd, **env):
    done = subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env={**os.environ, **env}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def check_imports(folder, path=None, line=""):
    """Run `make check`'s import check on a copy of the package, with a line added to one file."""
    package = shutil.copytree(ROOT / "core", folder / "verl_arena")
    for name in FOLDERS[1:]:
        shutil.copytree(ROOT / name, package / name)
    if path:
        with (package / path).open("a") as file:
            file.write(f"\n{line}\n")
    return subprocess.run([sys.executable, ROOT / "scripts/check_imports.py", folder], capture_output=True, text=True)


def test_the_imports_keep_their_layers(tmp_path):
    done = check_imports(tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("path", "line", "complaint"),
    [
        ("rollout/team.py", "if TYPE_CHECKING:\n    from verl_arena.rollout.play import Play", "in a circle"),
        ("types/episode.py", "from verl_arena import Problem", "in a circle"),
        ("rollout/grading.py", "NAME = f'pkg://verl_arena.reward_fns.{name}'", "The package's layers BROKEN"),
        (
            "training/loop.py",
            "def later():\n    import verl.utils",
            "Only the plugin imports verl, Ray and vLLM BROKEN",
        ),
        ("tools/eval.py", "load('verl_arena.plugins.names.GAP')", "about training import the plugin BROKEN"),
        ("plugins/names.py", "import verl_arena.reward_fns.qa", "imports only the core BROKEN"),
        ("plugins/workers/loss.py", "import verl_arena.plugins.trainer.batch", "in a circle|layers BROKEN"),
        ("loose.py", "", "verl_arena.loose"),
    ],
)
def test_the_import_check_finds_a_wrong_import_of_each_kind(tmp_path, path, line, complaint):
    done = check_imports(tmp_path, path, line)
    assert done.returncode == 1
    assert re.search(complaint, done.stdout)


@pytest.mark.parametrize("name", [name for name in verl_arena.__all__ if inspect.isclass(getattr(verl_arena, name))])
def test_a_public_type_says_what_it_is_and_what_each_field_is(name):
    (definition,) = ast.parse(inspect.getsource(getattr(verl_arena, name))).body
    assert ast.get_docstring(definition)
    pairs = itertools.pairwise([*definition.body, None])
    bare = [ast.unparse(a.target) for a, b in pairs if isinstance(a, ast.AnnAssign) and not isinstance(b, ast.Expr)]
    assert bare == []


def test_setup_cfg_lists_every_package():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    folders = {path.parent.relative_to(ROOT) for name in FOLDERS for path in (ROOT / name).rglob("*.py")}
    names = {".".join(["verl_arena", *folder.parts]).replace(".core", "") for folder in folders}
    assert set(setup["options"]["packages"].split()) == names


def test_the_package_and_its_entry_point_load_nothing_heavy(tmp_path):
    code = "import sys, verl_arena, verl_arena.plugins.entry, verl_arena.tools.eval; print(*sys.modules)"
    assert not {"torch", "transformers", "verl", "ray", "datasets"} & set(python("-c", code, cwd=tmp_path).split())


def test_a_plain_verl_config_composes_as_it_does_without_us(tmp_path):
    """Also when the user has a config group with one of our names."""
    (tmp_path / "hardware").mkdir()
    (tmp_path / "hardware/gpu.yaml").write_text("# @package _global_\nalgorithm: {adv_estimator: grpo}\n")
    command = ["-m", "verl.trainer.main_ppo", "--cfg", "job", "--config-dir", ".", "+hardware=gpu"]
    with_us = python(*command, cwd=tmp_path)
    assert with_us == python(*command, cwd=tmp_path, VERL_USE_EXTERNAL_PLUGINS="none")
    assert "adv_estimator: grpo" in with_us and "arena" not in with_us
