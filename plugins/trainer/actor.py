"""A policy's passes and its update, on the public methods of verl's FSDP workers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from verl import DataProto
from verl.trainer.ppo.rollout_corr_helper import compute_rollout_correction_and_add_to_batch
from verl.utils.metric import reduce_metrics
from verl.workers.utils.padding import no_padding_2_padding

from verl_arena.errors import ArenaError
from verl_arena.plugins.names import GAP, GAP_SUM, GAP_TOKENS, ON_POLICY, PULL, STALE, TOKENS, WEIGHT_LIMIT
from verl_arena.plugins.sequence_parallel import NO_LEGAL_MOVES
from verl_arena.plugins.trainer.batch import balanced, balanced_by_prefix, build_batch, store_column, store_output
from verl_arena.plugins.trainer.options import UpdateOptions
from verl_arena.results.metrics import means
from verl_arena.training.interfaces import Metrics, Timer
from verl_arena.training.samples import Sample, merge_equal


class Actor:
    """One policy on its model's worker group, which other policies may share."""

    def __init__(self, workers: Any, policy: str, options: UpdateOptions, pull: float, timed: Timer) -> None:
        """`pull` is the weight of the KL to uniform, for tokens that were drawn among legal ones."""
        self.options = options
        self._workers = workers
        self._policy = policy
        self._pull = pull
        self._timed = timed
        self._has_passed = False

    def annotate(self, samples: Sequence[Sample]) -> Metrics:
        """Add the old and the reference log-probs, and the rollout correction, as far as the config needs them."""
        if self.options.splits_passes and any(sample.legal for sample in samples):
            raise ArenaError(NO_LEGAL_MOVES)
        metrics = {}
        if self.options.needs_old_log_probs:
            metrics = self._add_old_log_probs(samples) | self._correct_rollouts(samples)
        if self.options.needs_reference:
            if not self._has_passed:
                # FSDP2 takes the gradients' dtype from the weights that are trainable in its first pass, and the
                # reference pass freezes them all. A bf16 update would then hand bf16 gradients to fp32 weights.
                self._infer([samples[0]], None)
            with self._timed("ref"):
                self._infer(samples, "ref_log_prob", no_lora_adapter=True)
        return metrics

    def update(self, samples: Sequence[Sample], lr: float) -> Metrics:
        """Take the optimizer steps of one training step, unless there is nothing to learn."""
        options = self.options
        if not (options.is_regularised or any(map(self._has_gradient, samples))):
            # One sample is enough to notice a sampler that has drifted.
            gap = {} if options.needs_old_log_probs else self._add_old_log_probs(samples[:1])
            return {"updated": 0.0} | {name: gap[name] for name in gap.keys() - {"entropy"}}

        # As many as a single-turn run would have, however many samples there are: a surplus one gets no step alone.
        count = min(len(samples), options.mini_batches)
        bounds = [len(samples) * part // count for part in range(count + 1)]
        mini_batches = [samples[start:end] for start, end in zip(bounds, bounds[1:], strict=False)]
        with self._timed("update_actor"):
            metrics = means([self._optimizer_step(part, lr) for part in mini_batches * options.epochs])
        if GAP in metrics:
            metrics["logprob_gap"] = metrics.pop(GAP)
            metrics["logprob_gap_mean"] = metrics.pop(GAP_SUM) / metrics.pop(GAP_TOKENS)
        return metrics | {"updated": 1.0}

    def _optimizer_step(self, samples: Sequence[Sample], lr: float) -> Metrics:
        """Samples that are left out or merged still count in the loss's normalisers."""
        options = self.options
        lag = max(sample.lag for sample in samples)
        flags = {
            ON_POLICY: not options.needs_old_log_probs,
            TOKENS: sum(sample.tokens for sample in samples),
            PULL: self._pull,
            WEIGHT_LIMIT: options.weight_limit(lag),
            STALE: options.clips_against_sampler(lag),
            "calculate_entropy": options.needs_entropy,
            "global_batch_size": len(samples),
        }
        if options.skips_samples:
            samples = list(filter(self._has_gradient, samples)) or samples[:1]
            if not (options.needs_old_log_probs or flags[WEIGHT_LIMIT] or flags[STALE]):
                # The ratio is 1, so nothing is clipped, and the loss is linear in the advantages.
                samples = merge_equal(samples)
        rows = self._balanced(samples)
        self._workers.select_policy(self._policy, lr, options.loss)
        output = self._workers.update_actor(build_batch(rows, mini_batch_size=len(rows), **flags))
        return {name: float(value) for name, value in reduce_metrics(output["metrics"]).items()}

    def _balanced(self, samples: Sequence[Sample]) -> list[Sample]:
        if self.options.shares_prefixes:
            return balanced_by_prefix(samples, self._workers.world_size)
        return balanced(samples, self._workers.world_size, self.options.rows_multiple)

    def _has_gradient(self, sample: Sample) -> bool:
        return bool(sample.advantages.any() or (self._pull and sample.legal))

    def _add_old_log_probs(self, samples: Sequence[Sample]) -> Metrics:
        """Return the exact entropy of a token, and the log-probs' difference from the sampler's."""
        with self._timed("old_log_prob"):
            output, batch = self._infer(samples, "old_log_probs", calculate_entropy=True)
        entropy = no_padding_2_padding(output["entropy"], batch)[batch["response_mask"]].mean()
        differences = [(sample.extras["old_log_probs"] - sample.logprobs)[sample.mask] for sample in samples]
        gaps = np.abs(np.concatenate(differences))
        return {"entropy": float(entropy), "logprob_gap": float(gaps.max()), "logprob_gap_mean": float(gaps.mean())}

    def _correct_rollouts(self, samples: Sequence[Sample]) -> Metrics:
        """Add verl's importance weights, and the mask of the tokens that it does not reject."""
        batch = build_batch(samples).select("old_log_probs", "rollout_log_probs", "response_mask").float()
        data, metrics = compute_rollout_correction_and_add_to_batch(DataProto(batch), self.options.rollout_correction)
        for name in {"response_mask", "rollout_is_weights"} & set(data.batch.keys()):
            store_column(samples, name, data.batch[name])
        return metrics

    def _infer(self, samples: Sequence[Sample], name: str | None, **flags: bool) -> tuple[Any, Any]:
        """Store the samples' log-probs under `name`, and return the pass's whole output with its batch."""
        rows = self._balanced(samples)
        batch = build_batch(rows, compute_loss=False, **flags)
        self._workers.select_policy(self._policy)
        output = self._workers.compute_log_prob(batch)
        self._has_passed = True
        if name:
            store_output(rows, name, output["log_probs"], batch)
        return output, batch
