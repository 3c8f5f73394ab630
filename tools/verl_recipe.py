"""A recipe as a folder in the form of the verl-recipe repository, for `verl-arena export --verl-recipe`."""

import re
import shutil
from importlib import resources
from pathlib import Path

from verl_arena.errors import ArenaError
from verl_arena.hydra_config.compose import compose
from verl_arena.hydra_config.paths import input_entries, make_paths_absolute
from verl_arena.utils.versions import TESTED, installed

UPSTREAM = "https://github.com/verl-project/verl.git"
_COPIED = (".py", ".yaml", ".yml")
_RUN = """\
#!/usr/bin/env bash
# Arguments are passed on as overrides.
set -euo pipefail
exec python -m verl.trainer.main_ppo --config-dir "$(dirname "$0")" +recipe={name} "$@"
"""
_README = """\
# {name}

A multi-policy recipe on unmodified verl. Its trainer is the verl-arena plugin, version {version}.

## Required `verl` version

See [`REQUIRED_VERL.txt`](REQUIRED_VERL.txt).

## Run

Install that verl, and then verl-arena from its repository with `pip install .`.

```bash
bash run_{name}.sh trainer.experiment_name={name}
```

`recipe/{name}.yaml` holds the settings. Without a GPU the run uses a small model and generated problems.
"""


def export_recipe(name: str, config_dir: Path | None, output: Path, commit: str | None, tag: str | None) -> None:
    """A user's recipe is looked for in `config_dir`, and by default in the folder of its name."""
    if commit and not re.fullmatch(r"[0-9a-f]{40}", commit):
        raise ArenaError(f"--verl-commit: {commit!r} is not a full commit id of 40 hexadecimal digits.")
    if not re.fullmatch(r"\w[\w-]*", name) or (tag and not re.fullmatch(r"[\w.+-]+", tag)):
        raise ArenaError("A recipe's name and a tag hold letters, digits, - and _ only.")
    if not config_dir and Path(name, "recipe", f"{name}.yaml").is_file():
        config_dir = Path(name)
    make_paths_absolute(config := compose([f"+recipe={name}", "hardware=cpu"], config_dir))
    if config_dir and not config_dir.is_dir():
        raise ArenaError(f"--config-dir: there is no folder {config_dir}.")
    if config_dir and (config_dir / "recipe" / f"{name}.yaml").is_file():
        home = config_dir.resolve()
        named = {Path(str(node[key])) for node, key in input_entries(config)}
        for path in named:
            if path.suffix == ".py" and not path.resolve().is_relative_to(home):
                raise ArenaError(f"The recipe uses {path}. Move that into {config_dir}, so that it can be exported.")
        found = {str(path.relative_to(home)): path for path in _own_files(home)}
        files = {place: path for place, path in found.items() if path.suffix in _COPIED or path in named}
        if left := sorted(found.keys() - files.keys() - {"README.md"}):
            print(f"Not copied, being neither code nor named by the config: {', '.join(left)}")
        own = config_dir / "README.md"
        about = own.read_text("utf-8-sig").removeprefix(f"# {name}\n") if own.is_file() else ""
    else:
        files = {f"recipe/{name}.yaml": Path(str(resources.files("verl_arena.configs")), "recipe", f"{name}.yaml")}
        about = "\nverl-arena's `recipes/` folder describes the method, its inputs and its results.\n"
    for place, path in files.items():
        (output / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, output / place)
    readme = _README.format(name=name, version=installed("verl-arena")) + (f"\n## About\n{about}" if about else "")
    (output / "README.md").write_text(readme, encoding="utf-8")
    (output / "REQUIRED_VERL.txt").write_text(_requirement(commit, tag))
    (output / f"run_{name}.sh").write_text(_RUN.format(name=name))
    (output / f"run_{name}.sh").chmod(0o755)


def _own_files(folder: Path) -> list[Path]:
    """All but what runs and tools have left there."""
    skipped = [
        marker.parent for name in ("metrics.jsonl", "pyvenv.cfg", "REQUIRED_VERL.txt") for marker in folder.rglob(name)
    ]
    return [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file()
        and path.suffix != ".pyc"
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and not any(path.is_relative_to(other) for other in skipped if other != folder)
    ]


def _requirement(commit: str | None, tag: str | None) -> str:
    version = TESTED["verl"][-1]
    tag = tag or f"v{version}"
    source = f"verl @ git+{UPSTREAM}@{commit or tag}" if commit or tag != f"v{version}" else f"verl=={version}"
    lines = {"UPSTREAM": UPSTREAM, "MODE": "pinned_tag", "TAG": tag, "COMMIT": commit}
    return (
        "".join(f"{key}={value}\n" for key, value in lines.items() if value) + f'PIP_INSTALL=pip install "{source}"\n'
    )
