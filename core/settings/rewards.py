"""The keys that say how an answer is scored: ours, and those of verl's `reward` section."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from annotated_types import Ge

from verl_arena.errors import ArenaError
from verl_arena.utils.validation import Count, NonNegative, Share, Strict, parse

REWARD_MODEL = "reward_model"
"""Its name where a built-in reward's may stand."""
REWARD_MODEL_KEY = "reward.reward_model"
_DAPO_KEY = "reward.reward_kwargs"


@dataclass(frozen=True)
class RewardSettings(Strict):
    name: str = "math"
    """The built-in reward function for rows that no other reward setting covers. `verl` selects verl's own scorers."""
    range: tuple[float, float] | None = (0.0, 1.0)
    """The lowest and highest score of `reward.custom_reward_function`, used to rescale its scores to [0, 1].

    With null, the scores are not rescaled.
    """
    by_source: dict[str, str | dict[str, Any]] = field(default_factory=dict)
    """The reward function for each `data_source`.

    Each value is a built-in function's name, `reward_model`, or `{path, name, range, reward_kwargs}` for your own
    function.
    """
    options: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Keyword arguments for the built-in reward functions, under each function's name."""
    timeout: float = 600.0
    """The time limit for one call of the reward function, in seconds. After it, the episode is not trained on."""
    check_rows: NonNegative = 32
    """The number of data rows on which the reward function is tested before training starts."""


@dataclass(frozen=True)
class FunctionSettings(Strict):
    """A user's reward function."""

    path: str | None = None
    """The Python file that defines the reward function.

    Without `path`, `name` must be a dotted import path, a built-in reward function's name, or `reward_model`.
    """
    name: str = "compute_score"
    """The name of the reward function, which must have verl's signature."""
    range: tuple[float, float] | None = (0.0, 1.0)
    """The function's lowest and highest score, used to rescale its scores to [0, 1].

    With null, the scores are not rescaled.
    """
    reward_kwargs: dict[str, Any] = field(default_factory=dict)
    """Extra keyword arguments that are passed to the reward function."""

    @property
    def built_in(self) -> str | None:
        return None if self.path or "." in self.name else self.name


@dataclass(frozen=True)
class RoleReward(FunctionSettings):
    weight: Share = 0.5
    """The weight of this function's score in the role's reward.

    The credit rule's reward is weighted by 1 minus this value.
    """


@dataclass(frozen=True)
class OverlongPenalty:
    """DAPO's penalty on an answer that runs into the last `buffer` tokens before the `limit`."""

    limit: int
    buffer: int
    factor: float

    def of(self, tokens: int) -> float:
        return min(0.0, -self.factor * (tokens - (self.limit - self.buffer)) / self.buffer)


@dataclass(frozen=True)
class RewardModelSettings:
    """verl's `reward.reward_model`, when it is on."""

    path: str
    max_tokens: int | None = None
    """`rollout.max_model_len`."""
    gpus: int | None = None
    """On each of its own nodes. With None it shares the run's."""
    nodes: int = 1


@dataclass(frozen=True)
class _Buffer(Strict):
    enable: bool = False
    len: int = 0
    penalty_factor: Annotated[float, Ge(0)] = 1.0
    log: bool = False
    """The penalty is always logged."""


@dataclass(frozen=True)
class _DapoOptions(Strict):
    overlong_buffer_cfg: _Buffer | None = None
    max_resp_len: Count | None = None


def overlong_penalty_of(reward: Mapping[str, Any], max_response_length: int) -> OverlongPenalty | None:
    """Read the options of verl's `dapo` reward manager from the `reward` section."""
    if reward["reward_manager"]["name"] != "dapo":
        return None
    options = parse(_DapoOptions, reward.get("reward_kwargs") or {}, _DAPO_KEY)
    buffer, limit = options.overlong_buffer_cfg, options.max_resp_len or max_response_length
    if not (buffer and buffer.enable):
        return None
    if not 0 < buffer.len <= limit:
        raise ArenaError(
            f"{_DAPO_KEY}.overlong_buffer_cfg.len={buffer.len} must be from 1 to {limit}, which is "
            f"{f'{_DAPO_KEY}.max_resp_len' if options.max_resp_len else 'data.max_response_length'}."
        )
    return OverlongPenalty(limit, buffer.len, buffer.penalty_factor)


def reward_model_of(reward: Mapping[str, Any]) -> RewardModelSettings | None:
    """Read the reward model from the `reward` section."""
    own, key = reward["reward_model"], REWARD_MODEL_KEY
    if not own["enable"]:
        return None
    if not own["model_path"]:
        raise ArenaError(f"{key}.enable is on, so {key}.model_path must name the model.")
    limit = own["rollout"]["max_model_len"]
    max_tokens = None if limit is None else parse(Count, limit, f"{key}.rollout.max_model_len")
    if not own["enable_resource_pool"]:
        return RewardModelSettings(own["model_path"], max_tokens)
    gpus, nodes = (parse(Count, own[name], f"{key}.{name}") for name in ("n_gpus_per_node", "nnodes"))
    return RewardModelSettings(own["model_path"], max_tokens, gpus, nodes)
