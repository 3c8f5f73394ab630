"""Roles and models that each parse, and yet cannot work."""

import re
from collections.abc import Mapping

from verl_arena.errors import ArenaError, Refusals, explained
from verl_arena.settings.arena import PolicySettings, RoleSettings
from verl_arena.settings.rewards import REWARD_MODEL, REWARD_MODEL_KEY
from verl_arena.settings.run import Settings
from verl_arena.types.match import BASE


def checked(settings: Settings) -> Settings:
    with Refusals() as refusals:
        for check in (_check_roles, _check_models, _check_reward_model):
            with refusals.noted():
                check(settings)
    return settings


def _check_roles(settings: Settings) -> None:
    if not settings.roles:
        raise ArenaError("arena.roles is empty. Assign a policy to a role, as in arena.roles: {solver: {policy: a}}.")
    if BASE in settings.arena.policies:
        raise ArenaError(f"arena.policies.{BASE}: that name is taken by the frozen model.")
    with Refusals() as refusals:
        for name, role in settings.seats.items():
            with refusals.noted():
                _check_role(name, role, settings)


def _check_role(name: str, role: RoleSettings, settings: Settings) -> None:
    key = f"arena.roles.{name}"
    if not name.isidentifier() or name.startswith("_") or name == "choose":
        raise ArenaError(
            f"{key}: a workflow reaches a role as team.NAME, so the name must be a Python identifier that is not "
            "reserved."
        )
    _check_policy(key, role, settings.arena.policies)
    sampling = settings.sampling_for(name, training=True)
    if sampling.temperature < 0 or (name in settings.learning_roles and sampling.temperature == 0):
        raise ArenaError(f"{key} is trained, so its temperature must be above 0, not {sampling.temperature}.")
    if not 0 < sampling.top_p <= 1:
        raise ArenaError(f"{key}: top_p must be in (0, 1], not {sampling.top_p}.")
    if sampling.max_tokens < 1 or (sampling.max_tokens > settings.sampling.max_tokens and not role.endpoint):
        raise ArenaError(f"{key}.max_tokens must be from 1 to data.max_response_length.")
    if "" in sampling.stop:
        raise ArenaError(f"{key}.stop holds an empty string.")
    if role.judge and (role.reward or role.advantage or role.loss_weight != 1):
        raise ArenaError(f"{key} is a judge, which is not trained. Remove its reward, advantage and loss_weight.")
    if role.match is not None:
        if role.judge:
            raise ArenaError(f"{key}.match: a judge is not part of the team, so a program cannot query it.")
        with explained(f"{key}.match is not a valid regular expression", re.error):
            re.compile(role.match)


def _check_policy(key: str, role: RoleSettings, listed: Mapping[str, PolicySettings]) -> None:
    if role.judge or role.endpoint:
        if role.rotation != [BASE]:
            raise ArenaError(f"{key}.policy must be null or {BASE}: a judge or an endpoint is never trained.")
    elif role.model:
        if role.rotation != [BASE]:
            raise ArenaError(f"{key}.model is frozen, so it has no policy. To train it, use arena.policies.NAME.model.")
    elif role.adapter:
        if role.rotation != [BASE]:
            raise ArenaError(
                f"{key}.adapter is frozen, so it has no policy. To train it, use arena.policies.NAME.adapter."
            )
    elif not role.policy:
        raise ArenaError(f"{key}.policy is missing. Name a policy, or {BASE} for the frozen model.")
    for policy in role.rotation:
        if not re.fullmatch(r"\w[\w-]*", policy):
            raise ArenaError(f"{key}.policy: {policy!r} names a folder, so use letters, digits, - and _ only.")
        if listed and policy not in (BASE, *listed):
            raise ArenaError(f"{key}.policy: unknown policy {policy!r}. arena.policies has: {', '.join(listed)}.")


def _check_models(settings: Settings) -> None:
    for name, role in settings.seats.items():
        if role.endpoint and (role.model or role.adapter):
            local = "a model" if role.model else "an adapter"
            raise ArenaError(f"arena.roles.{name} has both {local} and an endpoint. Keep one.")
        if role.gpus and not role.model:
            raise ArenaError(f"arena.roles.{name}.gpus is for the role's own frozen model, and it names none.")
    for name, policy in settings.policies.items():
        if settings.trains_all_weights(name) and (policy.adapter or policy.init_std):
            raise ArenaError(
                f"arena.policies.{name} uses full fine-tuning, so it has no adapter and no init_std. To start from "
                "other weights, name them as its model."
            )


def _check_reward_model(settings: Settings) -> None:
    if settings.reward_model_is_default and settings.custom_reward.get("path"):
        raise ArenaError(
            f"With reward.custom_reward_function, nothing would use {REWARD_MODEL_KEY}: a function gets no address to "
            f"call it at. To mix the two, set +arena.roles.NAME.reward.name={REWARD_MODEL}. For a generative judge, "
            "serve it yourself, and give its address in the function's reward_kwargs."
        )
