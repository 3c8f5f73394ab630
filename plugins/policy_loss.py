"""The keys of verl's actor in which policies may differ."""

from collections.abc import Iterable
from typing import Any

from omegaconf import DictConfig, OmegaConf

from verl_arena.settings.arena import ActorSettings
from verl_arena.utils.validation import parse


def loss_keys(config: DictConfig, policy: str | None) -> dict[str, Any]:
    """Return each of `ActorSettings`' keys: the policy's own value, or else the run's."""
    key = f"arena.policies.{policy}.actor"
    given = policy and OmegaConf.select(config, key)
    own = parse(ActorSettings, OmegaConf.to_container(given, resolve=True), key) if given else ActorSettings()
    actor = config.actor_rollout_ref.actor
    clip = actor.optim.get("grad_clip") or actor.optim.clip_grad
    return {name: actor[name] for name in vars(own)} | {"grad_clip": clip} | own.changes()


def needs_reference(config: DictConfig, policies: Iterable[str]) -> bool:
    """Tell whether any of these policies has a KL term."""
    return config.algorithm.use_kl_in_reward or any(loss_keys(config, policy)["use_kl_loss"] for policy in policies)
