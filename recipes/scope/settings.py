"""`arena.recipe` for SCOPE. The defaults are the paper's, but for `pool.keep`."""

from dataclasses import dataclass, field
from typing import Literal

from verl_arena import Count, NonNegative, Positive, Share, Strict


@dataclass(frozen=True)
class ChallengerSettings(Strict):
    steps: NonNegative = 20
    """The number of challenger training steps per iteration. With 0, the challenger is frozen."""
    batch: Count = 64
    """The number of passages per challenger training step."""
    attempts: Count = 8
    """The number of solver rollouts that measure the difficulty of each task."""
    target: Share = 0.5
    """The solver's mean score at which a task earns the challenger the highest difficulty reward."""
    passage_tokens: Count = 256
    """The maximum length of the challenger's passage, in tokens. A longer passage is truncated."""
    searches: tuple[float, ...] = (4, 3, 2)
    """The relative frequencies with which the challenger is asked to make 1, 2, 3, ... searches."""
    held_to_searches: bool = True
    """Whether the requested number of searches is enforced, or only stated in the prompt.

    If true, the challenger is told how many searches remain, further searches are rejected, and its format reward
    counts the fraction that it made.
    """
    format_weight: float = 0.5
    """The weight of the format term in the challenger's reward."""


@dataclass(frozen=True)
class LengthSettings(Strict):
    """In tokens of the final answer."""

    full: NonNegative = 1024
    """The answer length, in tokens, up to which the length factor is 1 and the rubric score counts fully."""
    floor_at: Count = 2048
    """The answer length, in tokens, at which the length factor has decayed to `floor`."""
    floor: Share = 0.05
    """The length factor for answers between `floor_at` and `limit` tokens long."""
    limit: Count = 4096
    """The answer length, in tokens, beyond which the length factor is 0."""


@dataclass(frozen=True)
class SolverSettings(Strict):
    steps: Count = 20
    """The number of solver training steps per iteration."""
    batch: Count = 256
    """The number of tasks per solver training step."""
    length: LengthSettings | None = LengthSettings()
    """The length factor, which scales down the rubric score of a long answer. Set it to null to disable it."""
    format_weight: float = 0.5
    """The weight of the format term in the solver's reward."""
    search_weight: float = 0.1
    """The weight of the term in the solver's reward that rewards searching."""
    searches_paid: Count = 3
    """The number of searches at which the solver's search reward reaches its maximum."""


@dataclass(frozen=True)
class PoolSettings(Strict):
    size: Count | None = None
    """The number of tasks to collect, at most one per passage. Defaults to `solver.steps` times `solver.batch`."""
    candidates: Count = 4
    """The number of candidate tasks that the challenger writes for each passage."""
    attempts: Count = 4
    """The number of solver rollouts that measure the difficulty of each candidate task."""
    band: tuple[Share, Share] = (0.2, 0.8)
    """A task can enter the pool only if the solver's mean score on it is in this range."""
    rounds: Count = 20
    """The maximum number of rounds of task generation for filling the pool."""
    keep: Literal["nearest", "first"] = "nearest"
    """Which task is kept when several of a passage's tasks are in `band`. `first` keeps the first, as the paper does.

    `nearest` keeps the one closest to `challenger.target`, which adds a curriculum.
    """


@dataclass(frozen=True)
class RetrievalSettings(Strict):
    url: str | None = None
    """The URL of a Search-R1 retrieval server, to use in place of the BM25 index."""
    dense: str | None = None
    """An e5 embedding model for dense retrieval, to use in place of BM25. It needs no server."""
    timeout: Positive = 30.0
    """The time limit for one attempt at a request to the retrieval server, in seconds."""
    top_k: Count = 3
    """The number of passages that one search returns."""


@dataclass(frozen=True)
class Prompts(Strict):
    """What the judges are asked, each as the `{input}` of its role."""

    entities: str
    """The prompt that asks the `gate` judge whether a task names the entities that it is about."""
    grounded: str
    """The prompt that asks the `gate` judge whether the source passage helps to solve the task."""
    rubric: str
    """The prompt that asks the `rubric_writer` judge for a task's grading criteria."""
    criterion: str
    """The prompt that asks the `grader` judge whether an answer meets one criterion."""
    short_answer: str = "{task}"
    """The template of the solver's input for a question that has a ground-truth answer."""
    task_types: tuple[str, ...] = ("question",)
    """The kinds of task that the challenger is asked to write."""
    searches_left: str = "Searches still to make: {count}."
    """The text appended to a search result while the challenger has searches left."""
    last_search: str = "No search is left. Now write the task."
    """The text appended to the result of the challenger's last search."""


@dataclass
class Options(Strict):
    corpus: str | list[str] | None = None
    """The documents to write tasks from and to search: a folder, a table file or a Hugging Face dataset."""
    index: str | None = None
    """The folder of the corpus's search index. The index is built there if it does not exist."""
    prompts: Prompts = field(kw_only=True)
    """The prompts for the judges, and other texts that the challenger and the solver are shown."""
    iterations: Count = 3
    """The number of iterations. Each trains the challenger, fills the task pool, and then trains the solver."""
    challenger: ChallengerSettings = ChallengerSettings()
    """Settings for the phase that trains the challenger."""
    solver: SolverSettings = SolverSettings()
    """Settings for the phase that trains the solver."""
    pool: PoolSettings = PoolSettings()
    """Settings for generating and filtering the pool of tasks that the solver trains on."""
    retrieval: RetrievalSettings = RetrievalSettings()
    """Settings for the search tool that the challenger and the solver use."""
    gates: bool = True
    """Whether to apply the two quality gates: a task must name its subject, and be grounded in its passage."""
    criteria: tuple[Count, Count] = (3, 5)
    """The minimum and maximum number of criteria in a rubric.

    A rubric with too few counts as unreadable, and criteria beyond the maximum are dropped.
    """
    criterion_weights: tuple[Positive, ...] = ()
    """The weights of a rubric's criteria, by position. Criteria beyond the end of this list have weight 1."""
    held_out: NonNegative = 64
    """The number of passages held out for writing validation tasks.

    No training tasks are written from their documents, which are at most a tenth of all documents.
    """
