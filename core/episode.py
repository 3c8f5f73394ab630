"""What a run of a workflow leaves behind: turns, and the episode that holds them."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from verl_arena.problem import Message, Problem

BASE = "base"
"""The name of the frozen model, wherever a policy is named."""
SNAPSHOT_MARK = "@"
"""`a@40` is the policy `a` as it was after step 40, and the opponent `@40` is every policy as it was then."""

_LOGGED_GOLD = 1000
Ending = Literal["illegal", "overlong"]


def is_base(name: str) -> bool:
    """`base` is the run's own model. Another is named after a policy or a role that has it, as in `base:critic`."""
    return name.partition(":")[0] == BASE


def snapshot_name(step: int) -> str:
    return f"{SNAPSHOT_MARK}{step}"


@dataclass(frozen=True)
class Outcome:
    """How a game ended, such as `Outcome(scores={"first": 2, "second": -2})`."""

    scores: Mapping[str, float]
    """Each role's payoff, on any scale."""
    ending: Ending | None = None
    """For a game that did not come to its proper end, so that it is counted."""


@dataclass(frozen=True)
class Match:
    """One role against an opponent, who fills all the other roles that are trained."""

    role: str
    opponent: str
    """`base`, a player or a snapshot."""

    @property
    def snapshot(self) -> int | None:
        return int(self.opponent[1:]) if self.opponent.startswith(SNAPSHOT_MARK) else None


@dataclass(frozen=True)
class Grade:
    """A reward function's verdict on one answer."""

    score: float | None
    """Rescaled from `arena.reward.range` to [0, 1]. None when the function could not score the answer."""
    correct: bool
    """The function's `acc` is 1, or without one, its score is the highest in its range."""
    details: dict[str, Any] = field(default_factory=dict)
    """Whatever else the function returned."""

    @property
    def failed(self) -> bool:
        """The answer was scored, and is wrong."""
        return self.score is not None and not self.correct


@dataclass(frozen=True)
class ToolCall:
    """One call of a tool within a turn."""

    name: str
    """The tool's name."""
    argument: str
    """What the model wrote between the tool's tags, or a native call's arguments as JSON."""
    result: str
    """What the model was shown: the tool's answer, cut to the role's limit, or an error."""
    valid: bool
    """False when the tool refused the call, or the role had no calls left."""


@dataclass(eq=False)
class Turn:
    """One role's exchange with its policy."""

    role: str
    """The seat that spoke."""
    text: str
    """What the model wrote, and nothing that a tool did. With native calls, its last message."""
    policy: str = BASE
    """Who filled the seat: a policy, a snapshot or a player, or `base` for the frozen model and a role's endpoint."""
    occurrence: int = 0
    """How often this role had spoken before in the episode."""
    group: str = ""
    """Turns of one policy with the same group are compared with each other."""
    trainable: bool = False
    """Whether the turn may enter its policy's loss. Those of replays and judges never do."""
    messages: list[Message] = field(default_factory=list)
    """The prompt as chat messages, after any cuts."""
    prompt_ids: list[int] = field(default_factory=list)
    """The prompt's tokens, as the sampler got them."""
    ids: list[int] = field(default_factory=list)
    """The tokens after the prompt: those sampled, and tools' results."""
    mask: list[int] = field(default_factory=list)
    """1 for each of `ids` that carries loss."""
    logprobs: list[float] = field(default_factory=list)
    """The sampler's, for each of `ids`. A tool's tokens have 0."""
    temperature: float = 1.0
    """At which it was sampled, and at which it is trained."""
    truncated: bool = False
    """The answer ran into its token limit."""
    cut_tokens: int = 0
    """How many tokens of other roles' text were cut for the prompt to fit."""
    calls: list[ToolCall] = field(default_factory=list)
    """Its calls of tools, in order."""
    exchanges: list[str] = field(default_factory=list)
    """With tools: what the model wrote before, between and after the calls."""
    grade: Grade | None = None
    """None until `play.grade(turn)` is called, as it always is for the final turn."""
    reward: float | None = None
    """What the credit rule gave this turn. A turn left at None is counted and not trained on."""
    parts: dict[str, float] = field(default_factory=dict)
    """The reward's named parts, as given to `pay`."""
    advantage: float | None = None
    """The mean over its sampled tokens, set by the trainer."""
    notes: dict[str, Any] = field(default_factory=dict)
    """Remarks for the episode log, such as a judge's label."""
    allowed: dict[int, tuple[int, ...]] = field(default_factory=dict)
    """With `choices`: by place in `ids`, the tokens among which one was drawn. The loss uses the same."""
    seat: str = ""
    """In a game, equal for a role's turns in one episode. With equal rewards, they count once in their group."""
    lag: int = 0
    """How often its policy has been updated between sampling it and training on it. Set by the trainer."""

    @property
    def tokens(self) -> int:
        """How many tokens the model wrote."""
        return sum(self.mask)

    def pay(self, **parts: float) -> None:
        """Set the reward to the sum of its named parts."""
        self.parts = {name: float(value) for name, value in parts.items()}
        self.reward = sum(self.parts.values())

    def to_json(self) -> dict[str, Any]:
        shown = ("role", "policy", "occurrence", "group", "messages", "text", "tokens", "truncated", "cut_tokens")
        row = {name: getattr(self, name) for name in (*shown, "reward", "parts", "advantage", "notes")}
        tools = {"calls": list(map(asdict, self.calls)), "exchanges": self.exchanges} if self.calls else {}
        return row | tools | {"grade": self.grade and asdict(self.grade)}


@dataclass(frozen=True)
class Choice:
    """A router's pick among candidate turns."""

    candidates: tuple[Turn, ...]
    """The turns that `team.choose` was given."""
    scores: tuple[float, ...]
    """The router's, for each candidate."""
    chosen: int
    """The index of the candidate that was picked."""
    temperature: float
    """Of the softmax over the scores."""
    epsilon: float
    """The share of the probability that is spread evenly."""


@dataclass(frozen=True)
class Pair:
    """Two answers to one prompt, the first preferred. They train as a group of two."""

    kind: str
    """`first_error` or `repair`."""
    chosen: Turn
    """The preferred answer. Its reward is 1."""
    rejected: Turn
    """The other one. Its reward is 0."""

    def to_json(self) -> dict[str, Any]:
        """The conversational form that DPO trainers read."""
        sides = {"chosen": self.chosen, "rejected": self.rejected}
        answers = {side: [{"role": "assistant", "content": turn.text}] for side, turn in sides.items()}
        about = {"kind": self.kind, "role": self.chosen.role, "policy": self.chosen.policy}
        return {"prompt": self.chosen.messages, **answers, **about}


@dataclass(eq=False)
class Episode:
    """One run of a workflow on one problem."""

    problem: Problem
    """What the team was asked."""
    sample: int
    """Which of the problem's episodes this is, from 0."""
    turns: list[Turn]
    """In the order in which the roles were asked."""
    final: Turn
    """The turn that the workflow returned as its answer, or a game's last."""
    grade: Grade
    """The grade of `final`. A game's has no score."""
    stats: dict[str, float] = field(default_factory=dict)
    """Figures to log, each averaged over the episodes that have it. Those named `A/B/NAME` share the chart `A/B`."""
    cost: dict[str, int] = field(default_factory=dict)
    """`generations`, `tokens` and `gradings`, with those of its replays and judges, and counts of what went wrong."""
    choices: list[Choice] = field(default_factory=list)
    """One for each call of `team.choose`."""
    pairs: list[Pair] = field(default_factory=list)
    """Preference pairs that blame has made of a failure. They are trained on beside the turns."""
    trunk: int | None = None
    """With `arena.branching`: the sample whose first turns it repeats, if any."""
    outcomes: dict[str, float] = field(default_factory=dict)
    """In a game, each role's payoff."""
    ending: Ending | None = None
    """Why a game was ended early."""
    match: Match | None = None
    """In a game that was not self-play: the role that our policy kept, and who filled the others."""

    def training_turns(self) -> list[Turn]:
        """The turns that policies learn from, in an order that does not depend on timing."""
        own = sorted(self.turns, key=lambda turn: (turn.role, turn.occurrence))
        paired = [turn for pair in self.pairs for turn in (pair.chosen, pair.rejected)]
        return [turn for turn in (*own, *paired) if turn.trainable]

    def to_json(self) -> dict[str, Any]:
        """One line of a run folder's `episodes/` files."""
        return {
            "problem": self._problem_json(),
            "sample": self.sample,
            **({} if self.trunk is None else {"trunk": self.trunk}),
            **asdict(self.grade),
            **(self._game_json() if self.outcomes else {}),
            "stats": self.stats,
            "cost": self.cost,
            "turns": [turn.to_json() | {"final": turn is self.final} for turn in self.turns],
            "pairs": [
                {"kind": pair.kind, "chosen": pair.chosen.to_json(), "rejected": pair.rejected.to_json()}
                for pair in self.pairs
            ],
        }

    def _problem_json(self) -> dict[str, Any]:
        """A gold such as a program's tests is too large to repeat in every line."""
        problem = self.problem
        parts = problem.answer if isinstance(problem.answer, list) else [problem.answer]
        is_short = all(isinstance(part, str | int | float) for part in parts) and len(str(parts)) <= _LOGGED_GOLD
        gold = {"answer": problem.answer} if is_short else {}
        return {"id": problem.id, "text": problem.text, "source": problem.source, **gold}

    def _game_json(self) -> dict[str, Any]:
        return {"outcomes": self.outcomes, "ending": self.ending, "match": self.match and asdict(self.match)}
