"""A corpus as titled passages, and three ways to search it."""

from verl_arena.rollout_workers.retrieval.client import RetrieverClient
from verl_arena.rollout_workers.retrieval.corpus import Corpus
from verl_arena.rollout_workers.retrieval.dense import DenseIndex
from verl_arena.rollout_workers.retrieval.index import Index
from verl_arena.rollout_workers.retrieval.passages import Passage
from verl_arena.rollout_workers.retrieval.run_index import existing_index, updated_index

__all__ = ["Corpus", "DenseIndex", "Index", "Passage", "RetrieverClient", "existing_index", "updated_index"]
