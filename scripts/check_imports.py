"""Check the package's imports: no circle between files, and the layers in pyproject.toml.

    python scripts/check_imports.py FOLDER

FOLDER holds `verl_arena`, laid out as it is installed. Imports under TYPE_CHECKING or inside a function count, and so
does a module's name in a string.
"""

import ast
import graphlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import grimp

PACKAGE = "verl_arena"
CONFIG = Path(__file__).resolve().parents[1] / "pyproject.toml"
_NAME = re.compile(rf"\b{PACKAGE}(?:\.\w+)+\.?")


def main(folder: Path) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        shutil.copytree(folder / PACKAGE, root / PACKAGE, ignore=shutil.ignore_patterns("__pycache__"))
        _spell_out_string_imports(root)
        sys.path.insert(0, scratch)
        if circle := _find_circle():
            print("These files import each other in a circle:", " <- ".join(circle))
            return 1
        linter = [Path(sys.executable).with_name("lint-imports"), CONFIG, "--no-cache", "--no-logo"]
        return subprocess.run(list(map(str, linter)), cwd=root, env={**os.environ, "PYTHONPATH": scratch}).returncode


def _spell_out_string_imports(root: Path) -> None:
    """Add an import statement for each module that a file names in a string."""
    files = {_module_name(path, root): path for path in root.rglob("*.py")}
    for module, path in files.items():
        source = path.read_text()
        named = {target for name in _names_in_strings(source) for target in _modules_meant(name, set(files))}
        path.write_text(source + "".join(f"\nimport {target}" for target in sorted(named - {module})))


def _module_name(path: Path, root: Path) -> str:
    return ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")


def _names_in_strings(source: str) -> list[str]:
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = [node.value for node in nodes if isinstance(node, ast.Constant) and node not in docstrings]
    return [name for text in constants if isinstance(text, str) for name in _NAME.findall(text)]


def _modules_meant(name: str, modules: set[str]) -> set[str]:
    """A package's name and a dot, as an f-string begins, may become any of its modules."""
    package = name.removesuffix(".")
    if name.endswith(".") and package in modules:
        return {module for module in modules if module.rpartition(".")[0] == package}
    while package not in modules:
        package = package.rpartition(".")[0]
    # A message may name something in the public API.
    return {package} - {PACKAGE}


def _find_circle() -> list[str]:
    graph = grimp.build_graph(PACKAGE, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return []


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
