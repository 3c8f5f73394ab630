"""A turn: one role's exchange with its policy, with its tool calls and its grade."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from verl_arena.types.match import BASE
from verl_arena.types.message import Call, Message
from verl_arena.types.prefix import Prefix, prefix_field


@dataclass(frozen=True)
class Grade:
    """The result of grading one answer with a reward function."""

    score: float | None
    """The answer's score, rescaled to [0, 1] if the function has a range. None if the answer could not be scored."""
    correct: bool | None
    """Whether the function returned an `acc` of 1 or, without `acc`, the highest score in its range.

    None for a reward model.
    """
    details: dict[str, Any] = field(default_factory=dict)
    """All other values that the reward function returned."""

    @property
    def failed(self) -> bool:
        """Whether the answer was scored and is incorrect."""
        return self.score is not None and self.correct is not None and not self.correct


@dataclass(frozen=True)
class ToolCall:
    """One call of a tool within a turn."""

    name: str
    """The tool's name."""
    argument: str
    """What the model wrote between the tool's tags, or the JSON arguments of a call in the native format."""
    result: str
    """What the model was shown: the tool's output, truncated to the role's `max_result_tokens`, or an error."""
    valid: bool
    """False if the tool rejected the call, or if the role had used up its `max_calls`."""


@dataclass(eq=False)
class Turn:
    """One prompt to a role and the role's answer, including any tool calls."""

    role: str
    """The name of the role that generated this turn."""
    text: str
    """The text that the model generated, without tool results. With native tool calls, it is the last message."""
    policy: str = BASE
    """What generated the turn: the name of a policy, a snapshot or a game's player.

    It is `base` for a frozen model and for a role's endpoint.
    """
    occurrence: int = 0
    """The number of earlier turns of this role in the episode."""
    group: str = ""
    """The turn's advantage group. A policy's turns with the same `group` are compared with each other."""
    trainable: bool = False
    """Whether the turn may be trained on. Turns of replays and judges never are."""
    messages: list[Message] = prefix_field()
    """The prompt as chat messages, after any truncation."""
    prompt_ids: list[int] = prefix_field()
    """The prompt's token ids, exactly as they were sent to the rollout server."""
    ids: list[int] = field(default_factory=list)
    """The token ids after the prompt: the sampled tokens, and those of tool results."""
    mask: list[int] = field(default_factory=list)
    """The loss mask for `ids`: 1 for a token that counts in the loss, and otherwise 0."""
    logprobs: list[float] = field(default_factory=list)
    """The rollout server's log-prob of each token in `ids`. It is 0 for the tokens of tool results."""
    temperature: float = 1.0
    """The temperature at which the turn was sampled. Training computes its log-probs at the same temperature."""
    truncated: bool = False
    """Whether the answer reached its token limit."""
    cut_tokens: int = 0
    """The number of tokens that were removed from other roles' text to make the prompt fit."""
    calls: list[ToolCall] = field(default_factory=list)
    """The turn's tool calls with their results, in order."""
    exchanges: list[str] = field(default_factory=list)
    """In a turn with tools, the texts that the model generated before, between and after the calls."""
    grade: Grade | None = None
    """The turn's grade, or None until `play.grade(turn)` is called. The final turn is graded automatically."""
    reward: float | None = None
    """The reward that the credit rule gave this turn.

    A turn with neither a `reward` nor `token_rewards` is not trained on, and is counted as unscored.
    """
    parts: dict[str, float] = field(default_factory=dict)
    """The named components of the reward, as passed to `pay`."""
    advantage: float | None = None
    """The mean advantage of the turn's sampled tokens. The trainer sets it."""
    notes: dict[str, Any] = field(default_factory=dict)
    """Extra values to write to the episode log, such as a judge's label."""
    allowed: dict[int, tuple[int, ...]] = field(default_factory=dict)
    """In a turn with `choices`, the token ids that were allowed at each constrained position of `ids`.

    The loss applies the same constraint.
    """
    seat: str = ""
    """An id shared by the turns that are rewarded together. If their rewards are equal, they count once in their group.

    A role's turns in one episode share an id, unless `arena.credit.group_by=turn`.
    """
    lag: int = 0
    """The number of policy updates between sampling this turn and training on it. The trainer sets it."""
    tools: list[dict[str, Any]] = field(default_factory=list)
    """The schemas of the tools offered to the model, with `run_tools=False` or in a request through the gateway."""
    tool_calls: list[Call] = field(default_factory=list)
    """The model's unexecuted calls of `tools`, in OpenAI's format. `text` is what the model wrote before them."""
    reasoning_fields: dict[str, Any] = field(default_factory=dict)
    """Fields that an endpoint returned with its tool calls, and that must be sent back with their results."""
    follows: int | None = None
    """In a multi-turn conversation, the `occurrence` of the role's earlier turn that this turn continues."""
    key: str = ""
    """For a request through the gateway, a hash of the request.

    Replays identify the turn by this hash, because requests can arrive in any order.
    """
    token_rewards: list[float] = field(default_factory=list)
    """Optional per-token rewards, one for each token in `ids`.

    Each is added directly to its token's advantage, without group normalization or discounting.
    """

    @property
    def tokens(self) -> int:
        """The number of tokens that the model generated."""
        return sum(self.mask)

    @property
    def is_rewarded(self) -> bool:
        """Whether the turn has a `reward` or `token_rewards`, and at least one token that counts in the loss."""
        return bool(self.tokens) and (self.reward is not None or bool(self.token_rewards))

    @property
    def invalid_calls(self) -> int:
        """The number of tool calls that resulted in an error, or were too malformed to be returned in `tool_calls`."""
        return sum(not call.valid for call in self.calls) + self.notes.get("invalid_calls", 0)

    @property
    def message(self) -> Message:
        """The answer as an assistant message, including its `tool_calls`, ready to append to a conversation."""
        if not self.tool_calls:
            return {"role": "assistant", "content": self.text}
        content = self.text or None
        return {"role": "assistant", "content": content, "tool_calls": self.tool_calls, **self.reasoning_fields}

    @property
    def identity(self) -> tuple[str, str | int]:
        """What identifies this turn in a replay: its role, and its `key` if it has one or else its `occurrence`."""
        return self.role, self.key or self.occurrence

    def pay(self, **parts: float) -> None:
        """Set the turn's reward to the sum of the named components, as in `turn.pay(correct=1.0, format=0.5)`."""
        self.parts = {name: float(value) for name, value in parts.items()}
        self.reward = sum(self.parts.values())

    def repeated(self) -> "Turn":
        """Return a copy to use as history in another episode. The copy has no reward and is not trained on."""
        return replace(self, trainable=False, reward=None, parts={}, notes={}, token_rewards=[])

    def share_prompt(self, earlier: "Turn") -> None:
        """Store the prompt as an extension of `earlier`'s prompt, so that a conversation is held in memory once."""
        self.follows = earlier.occurrence
        self._messages: Prefix[Message] = Prefix(self.messages, earlier._messages)
        self._prompt_ids: Prefix[int] = Prefix(self.prompt_ids, earlier._prompt_ids)

    def shares_prompt(self, other: "Turn") -> bool:
        """Return whether both turns belong to one conversation, so that one prompt is a prefix of the other."""
        return self._messages.buffer is other._messages.buffer and self._prompt_ids.buffer is other._prompt_ids.buffer

    def to_json(self) -> dict[str, Any]:
        """Return the turn in the format of the episode log, with its full prompt."""
        shown = ("role", "policy", "occurrence", "group", "messages", "text", "tokens", "truncated", "cut_tokens")
        row = {name: getattr(self, name) for name in (*shown, "reward", "parts", "advantage", "notes")}
        tools = {"calls": list(map(asdict, self.calls)), "exchanges": self.exchanges} if self.calls else {}
        handed_back = {name: getattr(self, name) for name in ("tools", "tool_calls", "key") if getattr(self, name)}
        return row | tools | handed_back | {"grade": self.grade and asdict(self.grade)}
