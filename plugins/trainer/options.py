"""The keys of verl's config that decide which passes an update takes, parsed once."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from omegaconf import DictConfig

from verl_arena.models.attention import PACKED
from verl_arena.plugins.policy_loss import loss_keys
from verl_arena.plugins.sequence_parallel import actor_splits_passes

_CAP = 2.0
"""verl's default `rollout_is_threshold`."""


@dataclass(frozen=True)
class UpdateOptions:
    """How a policy is updated. The loss itself is verl's."""

    mini_batches: int
    epochs: int
    rows_multiple: int
    """Each rank's number of rows must be a multiple of this."""
    needs_old_log_probs: bool
    """If not, there is one optimizer step, and its own log-probs serve as the old ones."""
    needs_reference: bool
    needs_entropy: bool
    is_regularised: bool
    """The loss has a KL or an entropy term, so a sample without an advantage has a gradient too."""
    skips_samples: bool
    """The loss is a sum over samples, to which one without an advantage adds nothing."""
    joins_turns: bool
    """The loss treats each token alone, so a conversation's turns give the same gradient in one sample."""
    shares_prefixes: bool
    """A prefix that a rank's rows share costs that rank one pass."""
    splits_passes: bool
    rollout_correction: Mapping[str, Any]
    loss: Mapping[str, Any]
    """The keys of verl's actor that the workers get with the policy."""

    @classmethod
    def from_config(cls, config: DictConfig, policy: str | None = None) -> "UpdateOptions":
        """Without a policy, they are the run's own."""
        actor = config.actor_rollout_ref.actor
        loss = loss_keys(config, policy)
        correction = dict(config.algorithm.rollout_correction or {})
        weighs, rejects = correction.get("rollout_is"), correction.get("rollout_rs")
        kl_in_reward = config.algorithm.use_kl_in_reward
        mini_batches = config.data.train_batch_size // actor.ppo_mini_batch_size
        is_regularised = loss["use_kl_loss"] or loss["entropy_coeff"] != 0
        is_vanilla = actor.policy_loss.loss_mode == "vanilla"
        scales_by_longest = actor.loss_agg_mode == "seq-mean-token-sum-norm" and actor.loss_scale_factor is None
        is_by_token = is_vanilla and actor.loss_agg_mode == "token-mean" and weighs in (None, "token") and not rejects
        needs_correction = rejects or (weighs and not _caps_token_weights(correction))
        attention = config.actor_rollout_ref.model.override_config.get("attn_implementation")
        return cls(
            mini_batches=mini_batches,
            epochs=actor.ppo_epochs,
            rows_multiple=_rows_multiple(config),
            needs_old_log_probs=bool(mini_batches * actor.ppo_epochs > 1 or kl_in_reward or needs_correction),
            needs_reference=loss["use_kl_loss"] or kl_in_reward,
            needs_entropy=actor.calculate_entropy or loss["entropy_coeff"] != 0,
            is_regularised=is_regularised,
            skips_samples=is_vanilla and not is_regularised and not scales_by_longest,
            joins_turns=is_by_token and (not config.critic.enable or config.critic.loss_agg_mode == "token-mean"),
            shares_prefixes=attention in PACKED and actor.use_dynamic_bsz,
            splits_passes=actor_splits_passes(config),
            rollout_correction=correction,
            loss=loss,
        )

    def clips_against_sampler(self, lag: int) -> bool:
        """Tell whether the sampler's log-probs serve as the old ones. With a step's own, the clip could never act."""
        correction = self.rollout_correction
        asks_for_weights = correction.get("rollout_is") or correction.get("rollout_is_threshold", _CAP) != _CAP
        return bool(lag) and not (self.needs_old_log_probs or asks_for_weights)

    def weight_limit(self, lag: int) -> float:
        """Return the cap on the importance weights that the loss makes itself, or 0 if it is to make none."""
        is_asked_for = bool(self.rollout_correction.get("rollout_is"))
        is_done_by_verl = is_asked_for and self.needs_old_log_probs
        if is_done_by_verl or self.clips_against_sampler(lag) or not (is_asked_for or lag):
            return 0.0
        return float(self.rollout_correction.get("rollout_is_threshold", _CAP))


def _caps_token_weights(correction: Mapping[str, Any]) -> bool:
    """Tell whether each weight is one token's ratio up to a cap, which needs nothing from the rest of the batch."""
    is_a_cap = isinstance(correction.get("rollout_is_threshold", _CAP), int | float)
    return correction["rollout_is"] == "token" and is_a_cap and not correction.get("rollout_is_batch_normalize")


def _rows_multiple(config: DictConfig) -> int:
    actor, rollout = config.actor_rollout_ref.actor, config.actor_rollout_ref.rollout
    if actor.use_dynamic_bsz:
        return 1
    sizes = [actor.ppo_micro_batch_size_per_gpu, rollout.log_prob_micro_batch_size_per_gpu]
    if config.critic.enable:
        sizes.append(config.critic.ppo_micro_batch_size_per_gpu or 1)
    return math.lcm(*sizes)
