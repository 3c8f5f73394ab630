"""The indexes in a run folder. One corpus never takes another's place, since earlier checkpoints search theirs."""

from collections.abc import Sequence
from pathlib import Path

from verl_arena.errors import ArenaError
from verl_arena.rollout_workers.retrieval.corpus import Corpus
from verl_arena.rollout_workers.retrieval.index import Index, OtherCorpus
from verl_arena.storage.run_folder import RunFolder
from verl_arena.utils.seeds import derive_seed

_NAME = "index"


def updated_index(specs: str | Sequence[str], folder: Path) -> Index:
    """Return the corpus's index, brought up to date. In a run folder, it goes beside another corpus's."""
    corpus, beside = Corpus(specs), _beside(folder, specs)
    if beside.exists():
        return Index.of(corpus, beside)
    try:
        return Index.of(corpus, folder)
    except OtherCorpus:
        if not _is_in_run_folder(folder):
            raise
    return Index.of(corpus, beside)


def existing_index(specs: str | Sequence[str], folder: Path) -> Index:
    """Return the corpus's index as it is, and build one only if there is none."""
    beside = _beside(folder, specs)
    if beside.exists():
        return Index(beside)
    if not folder.exists():
        return updated_index(specs, folder)
    index = Index(folder)
    try:
        corpus = Corpus(specs)
    except ArenaError:
        # A cluster's nodes see only the run folder, and a trained run may outlive its corpus.
        return index
    return index if index.about.is_of(corpus) else updated_index(specs, folder)


def index_at(path: Path) -> Index:
    """Open an index, or the one that the run in this folder searches."""
    if not (path / _NAME).is_dir():
        return Index(path)
    for folder in path.glob(f"{_NAME}-*"):
        index = Index(folder)
        # A run's first training problem stands for its corpus.
        if index.about.digest == RunFolder(path).read_problems("train")[0].id:
            return index
    return Index(path / _NAME)


def _beside(folder: Path, specs: str | Sequence[str]) -> Path:
    parts = [specs] if isinstance(specs, str) else specs
    return folder.parent / f"{folder.name}-{derive_seed(*parts):016x}"


def _is_in_run_folder(folder: Path) -> bool:
    """`verl-arena check` and `try` leave a run folder that holds nothing but indexes."""
    has_only_indexes = all(path.name.lstrip(".").startswith(_NAME) for path in folder.parent.iterdir())
    return folder.name == _NAME and (has_only_indexes or RunFolder(folder.parent).lock.exists())
