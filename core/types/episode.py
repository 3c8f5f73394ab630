"""An episode: what one run of a workflow leaves behind."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from verl_arena.types.match import Match
from verl_arena.types.problem import Problem
from verl_arena.types.turn import Grade, Turn

_MAX_LOGGED_CHARACTERS = 1000
Ending = Literal["illegal", "overlong"]


@dataclass(frozen=True)
class Outcome:
    """The result that a game's workflow returns, such as `Outcome(scores={"first": 2, "second": -2})`."""

    scores: Mapping[str, float]
    """Each role's payoff, on any scale. The default credit rule uses it as the reward of the role's turns."""
    ending: Ending | None = None
    """`illegal` or `overlong` if the game ended early for that reason, so that the metrics count it."""


@dataclass(frozen=True)
class Choice:
    """The record of one `team.choose` call, in which a router picked one of several candidate turns."""

    candidates: tuple[Turn, ...]
    """The candidate turns that were passed to `team.choose`."""
    scores: tuple[float, ...]
    """The router's score for each candidate."""
    chosen: int
    """The index of the candidate that was picked."""
    temperature: float
    """The temperature of the softmax over the scores."""
    epsilon: float
    """The exploration rate: the probability mass that is spread uniformly over the candidates."""


@dataclass(frozen=True)
class Pair:
    """A preference pair of two answers to one prompt. The pair is trained on as a group of two."""

    kind: str
    """`first_error` for a pair built from an episode's first wrong turn, or `repair` for a turn that fixed it."""
    chosen: Turn
    """The preferred answer. Its reward is 1."""
    rejected: Turn
    """The rejected answer. Its reward is 0."""

    def to_json(self) -> dict[str, Any]:
        """Return the pair in the conversational format that DPO trainers read."""
        sides = {"chosen": self.chosen, "rejected": self.rejected}
        answers = {side: [turn.message] for side, turn in sides.items()}
        about = {"kind": self.kind, "role": self.chosen.role, "policy": self.chosen.policy}
        tools = {"tools": self.chosen.tools} if self.chosen.tools else {}
        return {"prompt": self.chosen.messages, **answers, **tools, **about}


@dataclass(frozen=True)
class Failure:
    """Why an episode was left out."""

    kind: str
    """The same for all failures with one cause, such as `KeyError at workflow.py:12`. It names no problem."""
    message: str
    """What went wrong in this episode, with the traceback of the user's code."""


@dataclass(eq=False)
class Episode:
    """One rollout: a run of the workflow on one problem, with its turns and its result."""

    problem: Problem
    """The problem that the team was given."""
    sample: int
    """The index of this episode among the problem's episodes, counted from 0."""
    turns: list[Turn]
    """The episode's turns, in the order in which the workflow requested them."""
    final: Turn
    """The team's answer: the turn that the workflow returned, or the last turn of a game.

    If the workflow returned text that no role generated, this is a turn with an empty `role`.
    """
    grade: Grade
    """The grade of `final`. In a game, its score is None."""
    stats: dict[str, float] = field(default_factory=dict)
    """Metrics to log, each averaged over the episodes that have it.

    Metrics named `A/B/NAME` share the chart `A/B` in the report.
    """
    cost: dict[str, int] = field(default_factory=dict)
    """The counts of `generations`, `tokens` and `gradings`, including those of replays and judges.

    It also counts faults such as `unreadable_verdicts`.
    """
    choices: list[Choice] = field(default_factory=list)
    """One record for each call of `team.choose` in the episode."""
    pairs: list[Pair] = field(default_factory=list)
    """The preference pairs that `arena.credit.blame` built from an incorrect episode.

    They are trained on in addition to the turns.
    """
    trunk: int | None = None
    """With `arena.branching=best` or `first`, the `sample` of the episode whose first turns this one repeats."""
    outcomes: dict[str, float] = field(default_factory=dict)
    """Each role's payoff in a game. It is empty for other workflows."""
    ending: Ending | None = None
    """Why the episode ended early: `illegal` or `overlong`. None if it ended normally."""
    match: Match | None = None
    """In a game against an opponent, the role that the trained policy had and who the opponent was.

    None in self-play.
    """
    failure: Failure | None = None
    """Why the episode could not be rolled out, graded or credited, or None if it could.

    Failed episodes are never passed to recipes or credit rules.
    """
    dropped: bool = False
    """Whether dynamic sampling excluded this episode's problem from the update.

    The episode still counts in the metrics, and is passed to `Recipe.learn`.
    """
    candidates: list[Turn] = field(default_factory=list)
    """With `arena.branching=turn`, the candidate answers that the episode did not continue from.

    They are trained on in addition to the turns.
    """
    seating: str = ""
    """In a validation of several role assignments: this episode's, as its policies in the order of the roles."""

    @property
    def rewards(self) -> dict[str, float]:
        """Each role's reward before the credit rule: its payoff in a game, and otherwise the team's score.

        It is empty if the episode has neither.
        """
        if self.grade.score is None:
            return self.outcomes
        return {turn.role: self.grade.score for turn in self.turns}

    @property
    def paired_turns(self) -> list[Turn]:
        """The chosen and the rejected turn of each of the episode's preference pairs."""
        return [turn for pair in self.pairs for turn in (pair.chosen, pair.rejected)]

    def training_turns(self) -> list[Turn]:
        """Return the turns to train on, in an order that does not depend on timing."""
        if self.dropped:
            return []
        own = _by_conversation(sorted(self.turns, key=_rank))
        candidates = sorted(self.candidates, key=_rank)
        return [turn for turn in (*own, *candidates, *self.paired_turns) if turn.trainable]

    def to_json(self) -> dict[str, Any]:
        """Return the episode as one line of the logs in the run folder's `episodes/`."""
        return {
            "problem": self._problem_json(),
            "sample": self.sample,
            **({} if self.trunk is None else {"trunk": self.trunk}),
            **({"dropped": True} if self.dropped else {}),
            **({"seating": self.seating} if self.seating else {}),
            **asdict(self.grade),
            **({"answer": self.final.text} if self.final.text and self.final not in self.turns else {}),
            "rewards": self.rewards,
            **({"outcomes": self.outcomes} if self.outcomes else {}),
            "ending": self.ending,
            "match": self.match and asdict(self.match),
            "failure": self.failure and asdict(self.failure),
            "stats": self.stats,
            "cost": self.cost,
            "turns": self._turns_json(),
            **({"candidates": list(map(_without_prompt, self.candidates))} if self.candidates else {}),
            "pairs": [
                {"kind": pair.kind, "chosen": pair.chosen.to_json(), "rejected": pair.rejected.to_json()}
                for pair in self.pairs
            ],
        }

    def _problem_json(self) -> dict[str, Any]:
        """Return the problem without its long values. A program's tests are too large to repeat in every line."""
        problem = self.problem
        row: dict[str, Any] = {"id": problem.id, "text": problem.text, "source": problem.source}
        if _is_short(problem.answer):
            row["answer"] = problem.answer
        if extra := {str(name): value for name, value in problem.extra.items() if _is_short(value)}:
            row["extra"] = extra
        if problem.file:
            row["file"] = problem.file
        return row

    def _turns_json(self) -> list[dict[str, Any]]:
        """A turn of a conversation names the turn that it `continues`, and has only what it adds to that one."""
        rows = []
        indices: dict[tuple[str, int | None], int] = {}
        for index, turn in enumerate(self.turns):
            row = turn.to_json() | {"final": turn is self.final}
            earlier = indices.get((turn.role, turn.follows))
            if earlier is not None and turn.shares_prompt(self.turns[earlier]):
                row |= {"continues": earlier, "messages": turn.messages[len(self.turns[earlier].messages) :]}
                row.pop("tools", None)
            indices[turn.role, turn.occurrence] = index
            rows.append(row)
        return rows


def _is_short(value: Any) -> bool:
    """Tell whether a value is a short text or a number, or a short list of them."""
    parts = value if isinstance(value, list) else [value]
    is_plain = all(isinstance(part, str | int | float) for part in parts)
    return is_plain and sum(len(str(part)) for part in parts) <= _MAX_LOGGED_CHARACTERS


def _without_prompt(candidate: Turn) -> dict[str, Any]:
    """It is that of the episode's turn with the same role and occurrence."""
    return {name: value for name, value in candidate.to_json().items() if name not in ("messages", "tools")}


def _rank(turn: Turn) -> tuple[str, bool, int, str]:
    """Requests reach the gateway in any order, so they go by their content. A longer prompt is mostly a later one."""
    return turn.role, bool(turn.key), len(turn.prompt_ids) if turn.key else turn.occurrence, turn.key


def _by_conversation(turns: Sequence[Turn]) -> list[Turn]:
    """Put each turn right after the one that it continues, where a role has held several conversations at once."""
    conversations: list[list[Turn]] = []
    by_last_turn: dict[tuple[str, int | None], list[Turn]] = {}
    for turn in turns:
        conversation = by_last_turn.pop((turn.role, turn.follows), [])
        if not conversation:
            conversations.append(conversation)
        conversation.append(turn)
        by_last_turn[turn.role, turn.occurrence] = conversation
    return [turn for conversation in conversations for turn in conversation]
