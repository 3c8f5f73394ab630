"""A trainer in which the policy `twin` is updated by verl's own step, on the turns of the policy `a`."""

from verl.trainer.ppo.v1 import register_trainer

from benchmarks.verl_step import verl_step
from verl_arena.plugins.trainer import ArenaTrainer
from verl_arena.plugins.trainer.whole_learner import WholeLearner

TRAINER_MODE = "whole_twin"
turns_of_a = []


class Twin(WholeLearner):
    def update_policy(self, policy, turns, lr):
        if policy == "a":
            turns_of_a[:] = turns
            return super().update_policy(policy, turns, lr)
        self._workers.select_policy(policy, lr)
        # verl_step copies the trainer's own attributes.
        vars(self._trainer)["global_steps"] = self._trainer.global_steps
        return {"updated": 1.0, "grad_norm": float(verl_step(self._trainer, turns_of_a, {})["actor/grad_norm"])}


@register_trainer(TRAINER_MODE)
class WholeTwin(ArenaTrainer):
    def learner_on(self, trainer):
        return Twin(trainer)
