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
    """A passage is cut to this."""
    searches: tuple[float, ...] = (4, 3, 2)
    """How often it is asked for 1, 2, 3... searches, in proportion."""
    held_to_searches: bool = True
    """It is told how many remain, gets no more, and earns the share that it has made. Else it is only asked."""
    format_weight: float = 0.5
    """Of the format term in its reward."""


@dataclass(frozen=True)
class LengthSettings(Strict):
    """In tokens of the final answer."""

    full: NonNegative = 1024
    """Tokens up to which an answer keeps its whole rubric score."""
    floor_at: Count = 2048
    """Tokens at which the factor has fallen to `floor`."""
    floor: Share = 0.05
    """The factor for a long answer."""
    limit: Count = 4096
    """Tokens beyond which the factor is 0."""


@dataclass(frozen=True)
class SolverSettings(Strict):
    steps: Count = 20
    """In each iteration."""
    batch: Count = 256
    """Tasks a step."""
    length: LengthSettings | None = LengthSettings()
    """None takes the length factor out."""
    format_weight: float = 0.5
    """Of the format term in its reward."""
    search_weight: float = 0.1
    """Of the term for searching."""
    searches_paid: Count = 3
    """More searches than this earn nothing more."""


@dataclass(frozen=True)
class PoolSettings(Strict):
    size: Count | None = None
    """By default the solver's steps times its batch. Never more than there are passages."""
    candidates: Count = 4
    """Tasks written for each passage."""
    attempts: Count = 4
    """The solver's tries at each."""
    band: tuple[Share, Share] = (0.2, 0.8)
    """The solver's mean score on a task that is kept."""
    rounds: Count = 20
    """The most rounds in which the pool is filled."""
    keep: Literal["nearest", "first"] = "nearest"
    """Of a passage's tasks in the band. The paper keeps the first. The one nearest to the target is a curriculum."""


@dataclass(frozen=True)
class RetrievalSettings(Strict):
    url: str | None = None
    """A Search-R1 retriever to search with, in place of the BM25 index."""
    dense: str | None = None
    """An e5 model to search with, in place of BM25 and with no server."""
    timeout: Positive = 30.0
    """Seconds for one attempt at the retriever."""
    top_k: Count = 3
    """Passages a search."""


@dataclass(frozen=True)
class Prompts(Strict):
    """What the judges are asked, each as the `{input}` of its role."""

    entities: str
    """Whether a task names what it is about."""
    grounded: str
    """Whether the passage helps to do the task."""
    rubric: str
    """For a task's criteria."""
    criterion: str
    """Whether an answer meets one of them."""
    short_answer: str = "{task}"
    """What the solver is given for a question with a gold answer."""
    task_types: tuple[str, ...] = ("question",)
    """The kinds of task that the challenger is asked for."""
    searches_left: str = "Searches still to make: {count}."
    """Follows the result of each of the challenger's searches but the last."""
    last_search: str = "No search is left. Now write the task."
    """Follows the last."""


@dataclass
class Options(Strict):
    corpus: str | list[str] | None = None
    """The documents: a folder, a table or a hub data set."""
    index: str | None = None
    """The folder that the corpus's index is in, or is to be built in."""
    prompts: Prompts = field(kw_only=True)
    """What the judges are asked."""
    iterations: Count = 3
    """Each has a challenger phase, a pool and a solver phase."""
    challenger: ChallengerSettings = ChallengerSettings()
    """The phase in which the challenger learns."""
    solver: SolverSettings = SolverSettings()
    """The phase in which the solver learns."""
    pool: PoolSettings = PoolSettings()
    """How the solver's tasks are chosen."""
    retrieval: RetrievalSettings = RetrievalSettings()
    """How both roles search."""
    gates: bool = True
    """Whether a task must name its subject, and be grounded in its passage."""
    criteria: tuple[Count, Count] = (3, 5)
    """A rubric with fewer is unreadable, and any more are dropped."""
    criterion_weights: tuple[Positive, ...] = ()
    """By place in the rubric. Those not listed weigh 1."""
    held_out: NonNegative = 64
    """Passages to write validation tasks from. Their documents, a tenth of all at most, give no training tasks."""
