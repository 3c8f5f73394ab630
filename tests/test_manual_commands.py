"""Every command in the manual, in a block or in a sentence, is run or composed. An unknown program fails."""

import configparser
import importlib.util
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.e2e.runs import ROOT
from tests.test_docs import PAGES, blocks, mine  # noqa: F401
from verl_arena.hydra_config.compose import compose
from verl_arena.hydra_config.paths import make_paths_absolute
from verl_arena.hydra_config.settings import settings_of
from verl_arena.hydra_config.study_file import read_study, study_of_sweep
from verl_arena.recipe import load_recipe
from verl_arena.tools.main import VERBS, main, parse

HEREDOC = re.compile(r"^cat > \S+ <<'?EOF'?\n.*?^EOF$", re.DOTALL | re.MULTILINE)
INLINE = re.compile(r"(verl-arena|python|make|pip|sbatch|vllm|ray|ssh|curl|apt|apt-get|\.venv/\S+) ")
OF_OTHERS = ("apt", "apt-get", "curl", "export", "ray", "ssh", "vllm", ".venv/bin/pytest")
"""Other projects' programs, whose commands only have to be valid shell. The tutorial's test runs its `curl`."""
SETUP = configparser.ConfigParser()
SETUP.read(ROOT / "setup.cfg")


def commands():
    scripts = [HEREDOC.sub("", block) for block in blocks("bash")]
    scripts += [line for block in blocks("console") for line in re.findall(r"^\$ (.*)", block, re.MULTILINE)]
    found = [line for script in scripts for line in script.replace("\\\n", " ").splitlines()]
    for page in PAGES:
        prose = re.sub(r"^(`{3,}).*?^\1$", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
        found += filter(INLINE.match, re.findall(r"`([^`]+)`", prose))
    return sorted({shlex.join(words) for line in found if (words := shlex.split(line, comments=True))})


@pytest.fixture(scope="module")
def folder(mine):  # noqa: F811
    """A folder with all the files that the manual shows, writes or generates."""
    for script in (script for block in blocks("bash") for script in HEREDOC.findall(block)):
        subprocess.run(["bash", "-ec", script], cwd=mine.parent, check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(mine.parent)
        for command in commands():
            if re.match(r"verl-arena new [a-z]", command):
                main(shlex.split(command)[1:])
    return mine.parent


def check_config(overrides, config_dir=None):
    """The keys exist, their values have the right types, and the recipe's own options are valid."""
    config = compose(overrides, config_dir and Path(config_dir).absolute())
    if config_dir:
        make_paths_absolute(config)
    assert load_recipe(settings_of(config)).settings.roles


def check_training(words):
    overrides = [word for word in words if "=" in word]
    if "-m" in words:
        study = study_of_sweep(overrides, default_seed=0)
        for arm in study.arms:
            check_config(study.overrides_of(arm, 1))
    elif overrides:
        check_config(overrides, words[words.index("--config-dir") + 1] if "--config-dir" in words else None)


def check_subcommand(name, *words):
    assert name in VERBS
    if all(word.startswith("--") for word in words) and name != "doctor":
        source = (ROOT / f"tools/{name.replace('try', 'trying')}.py").read_text()
        assert all(f'"{flag}"' in source for flag in words)
        return
    args = parse([name, *words])
    given = [getattr(args, "target", ""), *getattr(args, "overrides", ()), *getattr(args, "words", ())]
    if overrides := [word for word in given if re.match(r"\+*[\w.]+=", word)]:
        has_recipe = any(word.startswith("+recipe=") for word in overrides)
        check_config(overrides if has_recipe else ["+recipe=agon", *overrides], getattr(args, "config_dir", None))
    if name == "study":
        study = read_study(Path(words[0]))
        for arm in study.arms:
            check_config(study.overrides_of(arm, 1))
    if name == "data" and words[0] != "FILE":
        main([name, *words])
    for run in re.findall(r"\bruns/(\w+)-(?:demo|quick|paper)\b", " ".join(words)):
        assert any("main_ppo" in command and f"+recipe={run}" in command for command in commands())


def check_python(flag, module="", *words):
    if flag.endswith(".py"):
        assert Path(flag).is_file()
    elif flag == "-c":
        compile(module, "the manual", "exec")
    elif module == "verl.trainer.main_ppo":
        check_training(words)
    else:
        path = Path(importlib.util.find_spec(module).origin)
        source = (path.with_name("__main__.py") if path.name == "__init__.py" else path).read_text()
        if path.is_relative_to(ROOT) and ".venv" not in path.parts:
            # Placeholders and numbers are values, and any other word must be one that the module knows.
            assert all(word in source for word in words if re.search("[a-z]", word))


def check_make(*words):
    makefile = (ROOT / "Makefile").read_text()
    for name, _, value in (word.partition("=") for word in words):
        if not value:
            assert name in re.search(r"^\.PHONY:.*", makefile, re.MULTILINE)[0].split()
        elif name == "STUDY":
            assert value == "NAME" or (ROOT / f"benchmarks/studies/{value}.yaml").is_file()
        else:
            assert f"$({name})" in makefile


def check_pip(*words):
    for word in words:
        if word.startswith("constraints/"):
            assert (ROOT / word).is_file()
        elif extras := re.fullmatch(r"(?:\.|verl-arena)\[(.*)]", word):
            assert set(extras[1].split(",")) <= set(SETUP["options.extras_require"])


def check_sbatch(script, *words):
    assert (ROOT / script).is_file()
    check_training(words)


CHECKS = {
    "verl-arena": check_subcommand,
    "python": check_python,
    "make": check_make,
    "pip": check_pip,
    "sbatch": check_sbatch,
}


def check(command):
    words = shlex.split(command)
    if words[0] == "echo":
        words = words[words.index("|") + 1 :]
    while re.match(r"[A-Z_]+=", words[0]):
        del words[0]
    if words[0] not in OF_OTHERS:
        CHECKS[words[0]](*words[1:])


@pytest.mark.parametrize("command", commands(), ids=lambda command: command[:100])
def test_a_command_of_the_manual(command, folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setenv("JUDGE_KEY", "example-key-1")
    check(command)


@pytest.mark.parametrize(
    "command",
    [
        "python -m verl.trainer.main_ppo +recipe=agon arena.max_turn=3",
        "verl-arena try +recipe=agon arena.recipe.weights.conversion=much",
        "verl-arena eval RUN --versus start",
        "verl-arena view runs/nobodys-demo",
        "make tset",
        "pip install '.[gpus]'",
        "python -m benchmarks.kuhn everything",
        "unknown --program",
    ],
)
def test_a_wrong_command_would_be_noticed(command):
    with pytest.raises((Exception, SystemExit)):
        check(command)


HOW_TO = re.findall(r"\S+\.md", (ROOT / "mkdocs.yml").read_text().partition("How to:")[2].partition("Reference:")[0])


@pytest.mark.parametrize("page", HOW_TO)
def test_a_how_to_page_has_a_command_before_its_first_section(page):
    assert "```bash" in (ROOT / page).read_text().partition("\n## ")[0]
