"""A trainer in which the policy `twin` is updated by verl's own step, on the turns of the policy `a`.

A fully fine-tuned twin must have a role. Otherwise it is added here, as a copy of `a`, and left in `twin.pt`.
`TWIN_CHANGES` holds the config keys that change at a step, as JSON.
"""

import json
import os

import torch
from omegaconf import OmegaConf
from verl.trainer.ppo.core_algos import get_kl_controller
from verl.trainer.ppo.v1 import register_trainer

from benchmarks.verl_step import verl_step
from verl_arena.plugins.trainer import ArenaTrainer
from verl_arena.plugins.trainer.options import UpdateOptions

TRAINER_MODE = "verl_twin"


@register_trainer(TRAINER_MODE)
class VerlTwin(ArenaTrainer):
    def fit(self, manager):
        loop = self.start_loop(manager)
        self.our_update, loop._updates.run = loop._updates.run, self.update_both
        if "twin" in self.learners:
            self.learners["twin"].update_policy = lambda *unused: {"updated": 1.0}
        else:
            self.actor_rollout_wg.add_policy("twin", self.learners["a"].policy_state("a"))
        loop.train()

    def update_both(self, step, episodes):
        self.change_config(json.loads(os.environ.get("TWIN_CHANGES", "{}")).get(str(step), {}))
        metrics = self.our_update(step, episodes)
        trainer = self.learners.get("twin", self.learners["a"])._trainer
        trainer.global_steps = step
        trainer.actor_rollout_wg.select_policy("twin", metrics["policy/a/lr"])
        turns = [turn for episode in episodes for turn in episode.training_turns() if turn.policy == "a"]
        metrics["policy/twin/grad_norm"] = float(verl_step(trainer, turns, {})["actor/grad_norm"])
        if "twin" not in self.learners:
            twin = self.learners["a"].policy_state("twin")
            torch.save(twin.adapter.weights | twin.optimizer, self.run.path / "twin.pt")
        return metrics

    def change_config(self, changes):
        for key, value in changes.items():
            OmegaConf.update(self.config, key, value)
        actor = self.learners["a"].actor_of("a")
        actor.options = UpdateOptions.from_config(self.config)
        self.use_reference_policy = actor.options.needs_reference
        self.kl_ctrl_in_reward = get_kl_controller(self.config.algorithm.kl_ctrl)
