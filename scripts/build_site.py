"""Build the manual as a site: `python scripts/build_site.py FOLDER`. A broken link or anchor fails it.

The pages lie all over the repository, and link to each other and to its files as they do there. So they are copied,
with those files, into one tree for MkDocs.
"""

import logging
import re
import shutil
import sys
import tempfile
from pathlib import Path

from mkdocs.commands.build import build
from mkdocs.config import load_config

ROOT = Path(__file__).parents[1].resolve()


def build_site(output: Path, root: Path = ROOT) -> None:
    with tempfile.TemporaryDirectory() as tree:
        for page in (*root.glob("*.md"), *root.glob("docs/**/*.md"), *root.glob("recipes/*/*.md")):
            linked = (page.parent / target for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")))
            for file in (page, *filter(Path.is_file, linked)):
                copy = Path(tree, file.resolve().relative_to(root))
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, copy)
        build(load_config(str(ROOT / "mkdocs.yml"), docs_dir=tree, site_dir=str(output.absolute())))


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    build_site(Path(sys.argv[1]))
    print(Path(sys.argv[1], "index.html"))
