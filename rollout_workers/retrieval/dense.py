"""Dense retrieval with no server: an e5 model's vectors in FAISS, kept in the BM25 index's folder.

The vectors are memory-mapped, so the processes of a machine share one copy. Each loads the model for its queries.
"""

import itertools
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from filelock import FileLock

from verl_arena.errors import ArenaError, explained
from verl_arena.rollout_workers.retrieval.index import Index, encodable
from verl_arena.rollout_workers.retrieval.passages import Passage
from verl_arena.utils.files import written_aside
from verl_arena.utils.progress import Task, doing
from verl_arena.utils.seeds import derive_seed

MAX_PASSAGES = 2_000_000
"""The search is exact, so its time grows with the corpus."""
MAX_TOKENS = 256
_BATCH = 16
_SORTED_TOGETHER = 512
"""Passages of like length share a batch, which then needs little padding."""


class DenseIndex:
    def __init__(self, index: Index, model: str) -> None:
        """The vectors are made first, if the index's folder has none of these passages by this model."""
        with explained("Dense retrieval needs the `dense` extra, or `pip install faiss-cpu`", ImportError):
            import faiss
        self._index = index
        self._encoder = _Encoder(model)
        self.path = index.folder / f"dense-{derive_seed(model):016x}-{index.about.digest}.faiss"
        if not self.path.exists():
            with FileLock(index.folder / ".dense.lock"):
                if not self.path.exists():
                    self._build(faiss)
        with explained(f"{self.path} is damaged; delete it to have it rebuilt", RuntimeError):
            self._vectors = faiss.read_index(str(self.path), faiss.IO_FLAG_MMAP_IFC | faiss.IO_FLAG_READ_ONLY)

    def search(self, query: str, count: int = 3) -> list[Passage]:
        """The best passages first. A query is encoded alone, so that its result does not depend on any other."""
        if not query.strip():
            return []
        _, rows = self._vectors.search(self._encoder.encode([f"query: {query}"]), min(count, len(self._index)))
        return [self._index.passage(row) for row in rows[0].tolist()]

    def _build(self, faiss: Any) -> None:
        total = len(self._index)
        if total > MAX_PASSAGES:
            raise ArenaError(
                f"The corpus has {total:,} passages, over dense retrieval's limit of {MAX_PASSAGES:,}. "
                "Serve it with a Search-R1 retriever, and name that in arena.recipe.retrieval.url."
            )
        vectors = faiss.IndexFlatIP(self._encoder.width)
        passages = (f"passage: {self._index.passage(row).contents}" for row in range(total))
        self._encoder.move(to_gpu=True)
        with doing("embedding", total, "passages") as task:
            while texts := list(itertools.islice(passages, _SORTED_TOGETHER)):
                vectors.add(self._encode_by_length(texts, task))
        self._encoder.move(to_gpu=False)
        for stale in self.path.parent.glob(f"{self.path.name.rpartition('-')[0]}-*.faiss"):
            stale.unlink()
        with written_aside(self.path) as aside:
            faiss.write_index(vectors, str(aside))

    def _encode_by_length(self, texts: Sequence[str], task: Task) -> Any:
        order = sorted(range(len(texts)), key=lambda place: len(texts[place]))
        encoded = np.empty((len(texts), self._encoder.width), np.float32)
        for start in range(0, len(order), _BATCH):
            places = order[start : start + _BATCH]
            encoded[places] = self._encoder.encode([texts[place] for place in places])
            task.done += len(places)
        return encoded


class _Encoder:
    """As e5 is trained: the mean of the last states, at length 1."""

    def __init__(self, model: str) -> None:
        from transformers import AutoModel, AutoTokenizer
        from transformers.utils.logging import disable_progress_bar

        disable_progress_bar()
        with explained(f"Cannot load the embedding model {model}"):
            self._tokenizer = AutoTokenizer.from_pretrained(model)
            self._model = AutoModel.from_pretrained(model, dtype="float32").eval()
        self.width = self._model.config.hidden_size
        self._lock = threading.Lock()

    def move(self, to_gpu: bool) -> None:
        """Queries are encoded on the CPU, since training needs the GPU's memory."""
        import torch

        if torch.cuda.is_available():
            self._model.to("cuda" if to_gpu else "cpu")
            torch.cuda.empty_cache()

    def encode(self, texts: Sequence[str]) -> Any:
        import torch

        with self._lock, torch.inference_mode():
            limits = {"padding": True, "truncation": True, "max_length": MAX_TOKENS}
            batch = self._tokenizer(list(map(encodable, texts)), return_tensors="pt", **limits).to(self._model.device)
            summed = (self._model(**batch).last_hidden_state * batch.attention_mask[..., None]).sum(1)
            return torch.nn.functional.normalize(summed, dim=-1).cpu().numpy()
