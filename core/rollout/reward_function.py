"""Calling a reward function written in verl's signature, and reading what it returns."""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from verl_arena.errors import ArenaError, EpisodeError
from verl_arena.types.problem import Problem
from verl_arena.types.turn import Grade, Turn
from verl_arena.utils.loading import user_traceback
from verl_arena.utils.secrets import masked
from verl_arena.utils.threads import call_user
from verl_arena.utils.time_limits import OutOfTime, limited


@dataclass(frozen=True)
class RewardFunction:
    call: Callable[..., Any]
    name: str
    range: tuple[float, float] | None = (0.0, 1.0)
    """With None, scores are not rescaled."""
    range_key: str = "arena.reward.range"
    timeout: float | None = None
    module: Any = None
    """A built-in's."""

    def __post_init__(self) -> None:
        if self.range and not self.range[0] < self.range[1]:
            raise ArenaError(f"{self.range_key} must be [lowest, highest], not {list(self.range)}.")

    @property
    def span(self) -> float:
        """The function's own points in one point of a `Grade`."""
        return self.range[1] - self.range[0] if self.range else 1.0

    async def grade(self, problem: Problem, text: str, own: Turn | None = None) -> Grade:
        """`own` is the turn, if this is its role's own reward."""
        # verl's reward manager adds these two, so a function written for it may read them.
        extra = {"num_turns": 2, "rollout_reward_scores": {}, **problem.extra}
        if own:
            extra |= {"role": own.role, "messages": own.messages}
        if self.name == "rubric":
            extra.setdefault("question", problem.text)
        arguments = {
            "data_source": problem.source,
            "solution_str": text,
            "ground_truth": problem.answer,
            "extra_info": copy.deepcopy(extra),
        }
        where = f"Reward function {self.name}, on problem {problem.id}"
        try:
            return self._read(await limited(call_user(self.call, **arguments), self.timeout))
        except OutOfTime:
            if self.module:
                return Grade(None, False, {"timeout": 1})
            message = f"{where}: no answer within arena.reward.timeout={self.timeout:g} s."
            raise EpisodeError(message, "arena.reward.timeout") from None
        except ArenaError as error:
            error.args = (f"{where}: {masked(str(error))}",)
            raise error from None
        except Exception as error:
            kind = f"{type(error).__name__} in the reward function {self.name}"
            raise EpisodeError(f"{where}: it raised.\n{masked(user_traceback())}", kind) from None

    def _read(self, result: Any) -> Grade:
        details = dict(result) if isinstance(result, Mapping) else {"score": result}
        details = {key: value.tolist() if hasattr(value, "tolist") else value for key, value in details.items()}
        score = details.pop("score", "missing")
        if not isinstance(score, int | float | None) or score in (math.inf, -math.inf):
            message = f"it must return a number, or a dict with one under 'score', not {result!r}."
            raise EpisodeError(message, f"what the reward function {self.name} returned")
        if score is None or math.isnan(score) or details.get("unscored"):
            return Grade(None, False, details)
        low, high = self.range or (0.0, 1.0)
        if self.range and not low <= score <= high:
            raise ArenaError(f"its score {score} is outside {self.range_key}={list(self.range)}. Declare its range.")
        acc = details.get("acc")
        correct = score >= high if acc is None else acc >= 1
        return Grade((score - low) / self.span, correct, details)
