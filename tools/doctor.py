"""Check the install: versions, the plugin, hardware, the sandbox and the recipes. It fails if nothing could train."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import sysconfig
from importlib import metadata, resources
from pathlib import Path

from verl_arena.errors import ArenaError
from verl_arena.results.console import table
from verl_arena.utils.versions import TESTED, installed, untested

# In a process of its own, since this command loads the entry point itself.
_PROBE = """
import json, verl, torch
from omegaconf import OmegaConf
gpus = [torch.cuda.get_device_name(n) for n in range(torch.cuda.device_count())]
loaded = OmegaConf.has_resolver("arena.pass_tokens")
if loaded:
    import verl_arena.plugins.trainer
print(json.dumps({"loaded": loaded, "gpus": gpus}))
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config-dir", type=Path, metavar="DIR", help="also list the recipes in DIR/recipe")


def run(args: argparse.Namespace) -> None:
    probe = subprocess.run([sys.executable, "-c", _PROBE], capture_output=True, text=True)
    found = json.loads(probe.stdout.splitlines()[-1] if probe.returncode == 0 else '{"loaded": false, "gpus": []}')
    rows = [["verl-arena", f"{installed('verl-arena')} on Python {sys.version.split()[0]}"]]
    rows += [[name, _version(name)] for name in TESTED]
    rows += [
        ["plugin", "loaded" if found["loaded"] else f"NOT loaded: {_why_not(probe)}"],
        ["hardware", _hardware(found["gpus"])],
        *([["compiler", _compiler()]] if found["gpus"] else []),
        ["sandbox", _sandbox()],
        ["recipes", _recipes(Path(str(resources.files("verl_arena.configs"))))],
        *([["your recipes", _recipes(args.config_dir)]] if args.config_dir else []),
    ]
    print(table(rows))
    if not found["loaded"]:
        sys.exit(1)


def _version(package: str) -> str:
    if installed(package) is None:
        return "not installed" + (", and only needed on GPUs" if package == "vllm" else "")
    return (untested(package) or f"{installed(package)}, as tested").removeprefix(f"{package} ")


def _why_not(probe: subprocess.CompletedProcess[str]) -> str:
    allowed = os.environ.get("VERL_USE_EXTERNAL_PLUGINS", "auto")
    if not {"auto", "arena"} & {name.strip() for name in allowed.lower().split(",")}:
        return f"VERL_USE_EXTERNAL_PLUGINS={allowed} leaves it out. Unset that, or add `arena`."
    if not metadata.entry_points(group="verl.plugins", name="arena"):
        return "its entry point is missing. Install the package with pip; being on the path is not enough."
    errors = [line for line in probe.stderr.splitlines() if "Error" in line.partition(":")[0] and line[0] != " "]
    return f"importing failed with {errors[-1]}" if errors else "this verl does not load plugins."


def _hardware(gpus: list[str]) -> str:
    if not gpus:
        return f"no GPU, {os.cpu_count()} cores: runs default to hardware=cpu scale=demo"
    needs = "" if installed("vllm") else ", which needs vllm: see docs/gpu.md"
    return f"{len(gpus)} x {gpus[0]}: runs default to scale=paper hardware=gpu{needs}"


def _compiler() -> str:
    """Triton builds a small Python extension when vLLM first runs one of its kernels."""
    compiler = shutil.which(os.environ["CC"]) if "CC" in os.environ else shutil.which("gcc") or shutil.which("clang")
    has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    if compiler and has_headers:
        return f"{compiler}, with Python's headers"
    missing = [name for name, found in {"a C compiler": compiler, "Python's headers": has_headers}.items() if not found]
    return f"MISSING {' and '.join(missing)}, which vLLM's Triton kernels need. On Debian: apt install gcc python3-dev"


def _sandbox() -> str:
    from verl_arena.reward_fns import code

    try:
        code.check()
    except ArenaError as error:
        return f"unavailable, which matters for the code reward only. {' '.join(str(error).split())}"
    return "bubblewrap works"


def _recipes(folder: Path) -> str:
    return ", ".join(sorted(path.stem for path in folder.glob("recipe/*.yaml"))) or f"none in {folder / 'recipe'}"
