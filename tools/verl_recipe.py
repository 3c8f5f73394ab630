"""A recipe as a folder in the form of the verl-recipe repository, for `verl-arena export --verl-recipe`."""

import re
import shutil
from importlib import resources
from pathlib import Path

from verl_arena.errors import ArenaError
from verl_arena.hydra_config.compose import compose
from verl_arena.tools.recipe_files import unused_files, used_files
from verl_arena.utils.files import written_aside
from verl_arena.utils.versions import TESTED, installed

UPSTREAM = "https://github.com/verl-project/verl.git"
_UNUSED_SHOWN = 20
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

## Install

In the root of verl-recipe, install that verl. Then add the plugin from a checkout of verl-arena; `[gpu]` brings vLLM.

```bash
./install_verl.sh --recipe {name}
pip install "PATH/TO/verl-arena[gpu]"
```

## Run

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
    if config_dir and not config_dir.is_dir():
        raise ArenaError(f"--config-dir: there is no folder {config_dir}.")
    if config_dir and (config_dir / "recipe" / f"{name}.yaml").is_file():
        files = used_files(name, config_dir)
        _list_unused([place for place in unused_files(config_dir, files) if place != "README.md"])
        own = config_dir / "README.md"
        about = own.read_text("utf-8-sig").removeprefix(f"# {name}\n") if own.is_file() else ""
    else:
        # This refuses a name that is no recipe, and lists those that are.
        compose([f"+recipe={name}", "hardware=cpu"], config_dir)
        files = {f"recipe/{name}.yaml": Path(str(resources.files("verl_arena.configs")), "recipe", f"{name}.yaml")}
        about = "\nverl-arena's `recipes/` folder describes the method, its inputs and its results.\n"
    readme = _README.format(name=name, version=installed("verl-arena")) + (f"\n## About\n{about}" if about else "")
    with written_aside(output, merge=True) as aside:
        for place, path in files.items():
            (aside / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, aside / place)
        (aside / "README.md").write_text(readme, encoding="utf-8")
        (aside / "REQUIRED_VERL.txt").write_text(_requirement(commit, tag))
        (aside / f"run_{name}.sh").write_text(_RUN.format(name=name))
        (aside / f"run_{name}.sh").chmod(0o755)


def _list_unused(places: list[str]) -> None:
    if len(places) > _UNUSED_SHOWN:
        places[_UNUSED_SHOWN:] = [f"and {len(places) - _UNUSED_SHOWN:,} more"]
    if places:
        print(f"Not copied, since the recipe neither names nor imports them: {', '.join(places)}")


def _requirement(commit: str | None, tag: str | None) -> str:
    version = TESTED["verl"][-1]
    tag = tag or f"v{version}"
    source = f"verl @ git+{UPSTREAM}@{commit or tag}" if commit or tag != f"v{version}" else f"verl=={version}"
    fields = {"UPSTREAM": UPSTREAM, "MODE": "pinned_tag", "TAG": tag}
    if commit:
        fields["COMMIT"] = commit
    else:
        # With no commit to check out, this is what `install_verl.sh --method git` runs.
        fields["GIT_SETUP"] = f"git clone --branch {tag} {UPSTREAM} verl"
    fields["PIP_INSTALL"] = f'pip install "{source}"'
    return "".join(f"{key}={value}\n" for key, value in fields.items())
