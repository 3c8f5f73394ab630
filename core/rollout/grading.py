"""Which reward grades an answer: the team's by the problem's source, and a role's own."""

import asyncio
import inspect
from collections.abc import Mapping
from typing import Any

from verl_arena.errors import ArenaError
from verl_arena.rollout.reward_function import RewardFunction
from verl_arena.rollout.reward_model import RewardModel
from verl_arena.rollout.verl_sources import kind_of
from verl_arena.settings.rewards import REWARD_MODEL, REWARD_MODEL_KEY, FunctionSettings
from verl_arena.settings.run import Settings
from verl_arena.types.problem import Problem
from verl_arena.types.turn import Grade, Turn
from verl_arena.utils.loading import bind_options, load_module, load_object
from verl_arena.utils.time_limits import untimed
from verl_arena.utils.validation import parse, require_known

MAX_CONCURRENT_CALLS = 32
VERLS = "verl"
"""The built-in reward that is verl's own scorers."""

Reward = RewardFunction | RewardModel


class Grader:
    """Picks each problem's reward by its `data_source`."""

    def __init__(self, settings: Settings, built_in: Mapping[str, str], is_checked: bool = False) -> None:
        """`built_in` gives the module of each built-in reward, by its name."""
        reward = settings.arena.reward
        self._settings = reward
        self._modules = built_in
        self._is_checked = is_checked
        self._options = _built_in_options(settings, built_in)
        self._slots = asyncio.Semaphore(MAX_CONCURRENT_CALLS)
        self.reward_model = RewardModel(settings) if settings.reward_model else None
        self._for_all: Reward | None = self.reward_model if settings.reward_model_is_default else None
        if settings.custom_reward.get("path"):
            key = "reward.custom_reward_function"
            custom = parse(FunctionSettings, {**settings.custom_reward, "range": reward.range}, key)
            self._for_all = self._load(custom, key, "arena.reward.range")
        self._chosen: dict[str, Reward] = {}
        for source, entry in reward.by_source.items():
            key = f"arena.reward.by_source.{source}"
            is_name = isinstance(entry, str)
            self._chosen[source] = self._load(parse(FunctionSettings, {"name": entry} if is_name else entry, key), key)
        self.own = {
            name: self._load(role.reward, f"arena.roles.{name}.reward")
            for name, role in settings.roles.items()
            if role.reward
        }
        """By role."""

    def function_for(self, source: str) -> Reward:
        """In order: `by_source`, verl's custom function or its reward model, and a built-in."""
        if source not in self._chosen:
            self._chosen[source] = self._for_all or self._built_in(self._built_in_for(source), "arena.reward.name", {})
        return self._chosen[source]

    async def grade(self, problem: Problem, text: str, own: Turn | None = None) -> Grade:
        """Grade the team's answer, or a turn by its role's `own` reward.

        The call has a time limit of its own, so the episode's leaves it out, along with the wait for a slot.
        """
        reward = self.own[own.role] if own else self.function_for(problem.source)
        with untimed():
            async with self._slots:
                return await reward.grade(problem, text, own)

    def _built_in_for(self, source: str) -> str:
        name, kind = self._settings.name, kind_of(source)
        if kind and name == VERLS:
            return VERLS
        if source in self._modules:
            return source
        return kind if kind and name == "math" else name

    def _load(self, spec: FunctionSettings, key: str, range_key: str = "") -> Reward:
        if spec.built_in:
            if spec.range != FunctionSettings.range:
                raise ArenaError(f"{key}.range is for a function of your own, and {key}.path names none.")
            return self._built_in(spec.built_in, key, spec.reward_kwargs)
        call = bind_options(load_object(vars(spec), key), spec.reward_kwargs, f"{key}.reward_kwargs")
        return RewardFunction(call, spec.name, spec.range, range_key or f"{key}.range", self._settings.timeout)

    def _built_in(self, name: str, key: str, own_options: Mapping[str, Any]) -> Reward:
        require_known([name], [*self._modules, REWARD_MODEL], key, "A function of your own needs its `path`.")
        if name == REWARD_MODEL:
            if not self.reward_model:
                raise ArenaError(f"{key} names the reward model. Set {REWARD_MODEL_KEY}.enable=true and .model_path.")
            if own_options:
                raise ArenaError(f"{key}.reward_kwargs: the reward model takes none.")
            return self.reward_model
        module = load_module(f"pkg://{self._modules[name]}", key)
        options = {**self._options.get(name, {}), **own_options}
        options_key = f"{key}.reward_kwargs" if own_options else f"arena.reward.options.{name}"
        call = bind_options(module.compute_score, options, options_key)
        if hasattr(module, "check") and not self._is_checked:
            module.check(**options)
        # The others have time limits of their own, which leave out the wait for a free worker.
        timeout = self._settings.timeout if inspect.iscoroutinefunction(module.compute_score) else None
        return RewardFunction(call, name, getattr(module, "RANGE", (0.0, 1.0)), timeout=timeout, module=module)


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
        options |= {name: verls | options.get(name, {}) for name in ("code", VERLS)}
    return options
