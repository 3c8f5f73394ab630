"""Calling reward functions written in verl's signature, and putting their scores on one scale."""

import asyncio
import copy
import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from verl_arena.errors import ArenaError, EpisodeError
from verl_arena.settings.run import Settings
from verl_arena.types.problem import Problem
from verl_arena.types.turn import Grade
from verl_arena.utils.loading import bind_options, load_module, load_object, user_traceback
from verl_arena.utils.secrets import masked
from verl_arena.utils.threads import call_user
from verl_arena.utils.time_limits import OutOfTime, limited, untimed
from verl_arena.utils.validation import Strict, parse, require_known

MAX_CONCURRENT_CALLS = 32


@dataclass(frozen=True)
class SourceReward(Strict):
    """An entry of `arena.reward.by_source` that names a user's function."""

    path: str | None = None
    name: str = "compute_score"
    range: tuple[float, float] = (0.0, 1.0)
    reward_kwargs: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class RewardFunction:
    call: Callable[..., Any]
    name: str
    range: tuple[float, float] = (0.0, 1.0)
    range_key: str = "arena.reward.range"
    timeout: float | None = None
    module: Any = None
    """A built-in's."""

    def __post_init__(self) -> None:
        if not self.range[0] < self.range[1]:
            raise ArenaError(f"{self.range_key} must be [lowest, highest], not {list(self.range)}.")

    async def grade(self, problem: Problem, text: str) -> Grade:
        arguments = {
            "data_source": problem.source,
            "solution_str": text,
            "ground_truth": problem.answer,
            # verl's reward manager adds these two, so a function written for it may read them.
            "extra_info": {"num_turns": 2, "rollout_reward_scores": {}, **copy.deepcopy(problem.extra)},
        }
        if self.name == "rubric":
            arguments["extra_info"].setdefault("question", problem.text)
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
        low, high = self.range
        if not low <= score <= high:
            raise ArenaError(f"its score {score} is outside {self.range_key}={list(self.range)}. Declare its range.")
        acc = details.get("acc")
        correct = score == high if acc is None else acc >= 1
        return Grade((score - low) / (high - low), correct, details)


class Grader:
    """Picks each problem's reward function by its `data_source`."""

    def __init__(self, settings: Settings, built_in: Mapping[str, str], is_checked: bool = False) -> None:
        """`built_in` gives the module of each built-in reward, by its name."""
        reward = settings.arena.reward
        self._settings = reward
        self._modules = built_in
        self._is_checked = is_checked
        self._options = _built_in_options(settings, built_in)
        self._slots = asyncio.Semaphore(MAX_CONCURRENT_CALLS)
        self._custom = None
        if settings.custom_reward.get("path"):
            spec = {**settings.custom_reward, "range": reward.range}
            self._custom = self._users(spec, "reward.custom_reward_function", "arena.reward.range")
        self._chosen: dict[str, RewardFunction] = {}
        for source, entry in reward.by_source.items():
            key = f"arena.reward.by_source.{source}"
            if isinstance(entry, str):
                self._chosen[source] = self._built_in(entry, key)
            else:
                self._chosen[source] = self._users(entry, key, f"{key}.range")

    def function_for(self, source: str) -> RewardFunction:
        """In order: `by_source`, verl's custom function, the built-in named like the source, `arena.reward.name`."""
        if source not in self._chosen:
            name = source if source in self._modules else self._settings.name
            self._chosen[source] = self._custom or self._built_in(name, "arena.reward.name")
        return self._chosen[source]

    async def grade(self, problem: Problem, text: str) -> Grade:
        """The call has a time limit of its own, so the episode's leaves it out, along with the wait for a slot."""
        with untimed():
            async with self._slots:
                return await self.function_for(problem.source).grade(problem, text)

    def _built_in(self, name: str, key: str) -> RewardFunction:
        require_known([name], self._modules, key)
        module = load_module(f"pkg://{self._modules[name]}", key)
        options = self._options.get(name, {})
        call = bind_options(module.compute_score, options, f"arena.reward.options.{name}")
        if hasattr(module, "check") and not self._is_checked:
            module.check(**options)
        # The others have time limits of their own, which leave out the wait for a free worker.
        timeout = self._settings.timeout if inspect.iscoroutinefunction(module.compute_score) else None
        return RewardFunction(call, name, timeout=timeout, module=module)

    def _users(self, entry: Mapping[str, Any], key: str, range_key: str) -> RewardFunction:
        spec = parse(SourceReward, entry, key)
        call = bind_options(load_object(vars(spec), key), spec.reward_kwargs, f"{key}.reward_kwargs")
        return RewardFunction(call, spec.name, spec.range, range_key, self._settings.timeout)


def _built_in_options(settings: Settings, built_in: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    """`arena.reward.options`, over what verl's own `reward.sandbox_fusion` says."""
    options = dict(settings.arena.reward.options)
    require_known(options, built_in, "arena.reward.options")
    server = settings.sandbox_fusion
    if server.get("url"):
        verls = {
            "sandbox_fusion_url": server["url"],
            "max_concurrent": server["max_concurrent"],
            "memory_limit_mb": server["memory_limit_mb"],
        }
        options["code"] = verls | options.get("code", {})
    return options
