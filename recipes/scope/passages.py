"""Which passages the challenger gets, and what it is asked to make of each."""

import random
from collections.abc import Iterable

import numpy as np

from verl_arena import Problem, derive_seed
from verl_arena.recipes.scope.problems import HELD_OUT, PASSAGE
from verl_arena.recipes.scope.settings import Options
from verl_arena.rollout_workers.retrieval import Index


class Passages:
    def __init__(self, index: Index, options: Options, seed: int) -> None:
        self._index, self._options, self._seed = index, options, seed
        documents = index.about.documents
        self.held_documents = min(options.held_out, max(1, documents // 10), documents - 1)
        held = np.isin(index.documents, self._rng("documents").sample(range(documents), self.held_documents))
        self._train, self._held = np.flatnonzero(~held), np.flatnonzero(held)

    def __len__(self) -> int:
        """The passages that training may use."""
        return len(self._train)

    def held_out(self) -> list[Problem]:
        places = self._rng("held").sample(range(len(self._held)), min(self._options.held_out, len(self._held)))
        return [self._problem(int(self._held[place]), "held", HELD_OUT) for place in places]

    def draw(self, count: int, name: str, without: Iterable[int] = ()) -> list[int]:
        """The rows of distinct training passages. The same name gives the same ones."""
        taken = set(without)
        places = self._rng(name).sample(range(len(self)), min(len(self), count + len(taken)))
        return [row for row in self._train[places].tolist() if row not in taken][:count]

    def problems(self, rows: Iterable[int], name: str, attempts: int) -> list[Problem]:
        return [self._problem(row, name, PASSAGE, attempts=attempts) for row in rows]

    def _problem(self, row: int, name: str, source: str, **extra: int) -> Problem:
        rng = self._rng(name, row)
        odds = self._options.challenger.searches
        kind = rng.choice(self._options.prompts.task_types)
        (searches,) = rng.choices(range(1, len(odds) + 1), odds)
        passage = self._index.passage(row)
        about = {"passage": passage.id, "row": row, "kind": kind, "searches": searches, **extra}
        return Problem(passage.contents, id=f"{name}-{row}", source=source, extra=about)

    def _rng(self, *parts: str | int) -> random.Random:
        return random.Random(derive_seed(self._seed, "passages", *parts))
