"""`arena.recipe` for SCOPE. The defaults are the paper's, but for `pool.keep`."""

from dataclasses import dataclass, field
from typing import Literal

from verl_arena import Count, NonNegative, Positive, Share, Strict


@dataclass(frozen=True)
class ChallengerSettings(Strict):
    steps: NonNegative = 20
    """In each iteration. 0 freezes the challenger."""
    batch: Count = 64
    """Passages a step."""
    attempts: Count = 8
    """The solver's tries at each task."""
    target: Share = 0.5
    """The solver's mean score on a task of the best difficulty."""
    passage_tokens: Count = 256
    searches: tuple[float, ...] = (4, 3, 2)
    """How often it is asked for 1, 2, 3... searches, in proportion."""
    format_weight: float = 0.5


@dataclass(frozen=True)
class LengthSettings(Strict):
    """In tokens of the final answer."""

    full: NonNegative = 1024
    floor_at: Count = 2048
    floor: Share = 0.05
    limit: Count = 4096


@dataclass(frozen=True)
class SolverSettings(Strict):
    steps: Count = 20
    batch: Count = 256
    """Tasks a step."""
    length: LengthSettings | None = LengthSettings()
    """None takes the length factor out."""
    format_weight: float = 0.5
    search_weight: float = 0.1
    searches_paid: Count = 3


@dataclass(frozen=True)
class PoolSettings(Strict):
    size: Count | None = None
    """By default the solver's steps times its batch. Never more than there are passages."""
    candidates: Count = 4
    attempts: Count = 4
    band: tuple[Share, Share] = (0.2, 0.8)
    """The solver's mean score on a task that is kept."""
    rounds: Count = 20
    keep: Literal["nearest", "first"] = "nearest"
    """Of a passage's tasks in the band. The paper keeps the first. The one nearest to the target is a curriculum."""


@dataclass(frozen=True)
class RetrievalSettings(Strict):
    url: str | None = None
    """A Search-R1 retriever to search with, in place of the BM25 index."""
    timeout: Positive = 30.0
    top_k: Count = 3


@dataclass(frozen=True)
class Prompts(Strict):
    """What the judges are asked, each as the `{input}` of its role."""

    entities: str
    grounded: str
    rubric: str
    criterion: str
    short_answer: str = "{task}"
    """What the solver is given for a question with a gold answer."""
    task_types: tuple[str, ...] = ("question",)


@dataclass
class Options(Strict):
    corpus: str | list[str] | None = None
    index: str | None = None
    """The folder that the corpus's index is in, or is to be built in."""
    prompts: Prompts = field(kw_only=True)
    iterations: Count = 3
    challenger: ChallengerSettings = ChallengerSettings()
    solver: SolverSettings = SolverSettings()
    pool: PoolSettings = PoolSettings()
    retrieval: RetrievalSettings = RetrievalSettings()
    gates: bool = True
    criteria: tuple[Count, Count] = (3, 5)
    """A rubric with fewer is unreadable, and any more are dropped."""
    criterion_weights: tuple[Positive, ...] = ()
    """By place in the rubric. Those not listed weigh 1."""
    held_out: NonNegative = 64
    """Passages to write validation tasks from. Their documents, a tenth of all at most, give no training tasks."""
