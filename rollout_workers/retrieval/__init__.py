"""A corpus as titled passages, and two ways to search it."""

from verl_arena.rollout_workers.retrieval.client import RetrieverClient
from verl_arena.rollout_workers.retrieval.corpus import Corpus
from verl_arena.rollout_workers.retrieval.index import Index
from verl_arena.rollout_workers.retrieval.passages import Passage

__all__ = ["Corpus", "Index", "Passage", "RetrieverClient"]
