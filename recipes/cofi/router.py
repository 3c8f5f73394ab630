"""The router, which is also the reward predictor: a small network over a problem, a candidate and its agent."""

import itertools
import random
import re
import zlib
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from verl_arena import ArenaError
from verl_arena.recipes.cofi.settings import RouterSettings

_WORD = re.compile(r"\w+|\S")


class Example(NamedTuple):
    """A chosen candidate and how it did."""

    tokens: torch.Tensor
    agent: int
    reward: float
    chance: float


class Router:
    def __init__(self, settings: RouterSettings, agents: int, seed: int) -> None:
        self._settings = settings
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            width, hidden = settings.width, settings.hidden
            head = torch.nn.Linear(2 * width, hidden), torch.nn.ReLU(), torch.nn.Linear(hidden, 1)
            self.network = torch.nn.ModuleDict(
                {
                    "tokens": torch.nn.EmbeddingBag(settings.buckets, width, mode="mean"),
                    "agents": torch.nn.Embedding(agents, width),
                    "head": torch.nn.Sequential(*head),
                }
            )
        self._optimizer = torch.optim.AdamW(self.network.parameters(), lr=settings.lr)
        self.buffer: deque[Example] = deque(maxlen=settings.buffer)

    def encode(self, problem: str, candidate: str) -> torch.Tensor:
        """Hashed words. The problem's and the candidate's are kept apart."""
        words = [
            side + word for side, text in (("?", problem), ("!", candidate)) for word in _WORD.findall(text.lower())
        ]
        hashes = [zlib.crc32(word.encode(errors="replace")) % self._settings.buckets for word in words]
        return torch.tensor(hashes, dtype=torch.int32)

    def scores(self, problem: str, candidates: Sequence[str]) -> list[float]:
        """The candidates are in the agents' order."""
        with torch.no_grad():
            return self._forward([self.encode(problem, text) for text in candidates], range(len(candidates))).tolist()

    def replay(self, seed: int) -> float:
        """One step of cross-entropy on a batch from the buffer, weighted against how likely each was to be chosen."""
        settings = self._settings
        places = random.Random(seed).sample(range(len(self.buffer)), min(settings.batch, len(self.buffer)))
        tokens, agents, rewards, chances = zip(*(self.buffer[place] for place in places), strict=True)
        weights = [min(1 / max(chance, settings.min_chance), settings.max_weight) for chance in chances]
        loss = torch.nn.functional.binary_cross_entropy_with_logits(
            self._forward(tokens, agents), torch.tensor(rewards), weight=torch.tensor(weights)
        )
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        return loss.item()

    def save(self, path: Path) -> None:
        tensors = {f"network/{name}": value for name, value in self.network.state_dict().items()}
        for index, moments in self._optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": value for name, value in moments.items()}
        rows = [(len(example.tokens), *example[1:]) for example in self.buffer]
        tensors["buffer/rows"] = torch.tensor(rows, dtype=torch.float64)
        tensors["buffer/tokens"] = torch.cat([torch.zeros(0, dtype=torch.int32), *(e.tokens for e in self.buffer)])
        save_file(tensors, path)

    def load(self, path: Path) -> None:
        try:
            tensors = load_file(path)
            self.network.load_state_dict({name: tensors[f"network/{name}"] for name in self.network.state_dict()})
        except (OSError, SafetensorError, KeyError, RuntimeError) as error:
            raise ArenaError(f"{path} is not a router for this run's roles and arena.recipe.router: {error}") from None
        state = self._optimizer.state_dict() | {"state": {}}
        for key, moment in tensors.items():
            if key.startswith("optimizer/"):
                _, index, name = key.split("/")
                state["state"].setdefault(int(index), {})[name] = moment
        self._optimizer.load_state_dict(state)
        rows = tensors["buffer/rows"].tolist()
        tokens = tensors["buffer/tokens"].split([int(row[0]) for row in rows]) if rows else ()
        self.buffer.clear()
        self.buffer.extend(Example(own, int(row[1]), row[2], row[3]) for own, row in zip(tokens, rows, strict=True))

    def _forward(self, tokens: Sequence[torch.Tensor], agents: Sequence[int]) -> torch.Tensor:
        starts = torch.tensor([0, *itertools.accumulate(map(len, tokens[:-1]))])
        texts = self.network["tokens"](torch.cat(list(tokens)).long(), starts)
        return self.network["head"](torch.cat([texts, self.network["agents"](torch.tensor(agents))], -1))[:, 0]
