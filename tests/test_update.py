"""The update without Ray: on a fixed batch, each recipe's loss and each of verl's options gives verl's own gradient."""

import functools
import os
import random
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from omegaconf import OmegaConf

from tests.adapters import random_adapter
from tests.e2e.runs import RECIPES, ROOT, TOY, peft_logprobs, relative_difference
from verl_arena import Turn
from verl_arena.hydra_config.compose import compose
from verl_arena.plugins.names import CPU_PLATFORM

ACTOR = "actor_rollout_ref.actor"
MODEL = "actor_rollout_ref.model"
ATTENTION = f"{MODEL}.override_config.attn_implementation"
CORRECTION = "algorithm.rollout_correction"
OPTIONS = {
    "checkpointed": {f"{MODEL}.enable_gradient_checkpointing": True},
    "padded": {f"{MODEL}.use_remove_padding": False, ATTENTION: "sdpa"},
    "fixed micro-batches": {
        f"{ACTOR}.use_dynamic_bsz": False,
        f"{ACTOR}.ppo_micro_batch_size_per_gpu": 4,
        "actor_rollout_ref.rollout.log_prob_micro_batch_size_per_gpu": 4,
    },
    "mini-batches and epochs": {f"{ACTOR}.ppo_mini_batch_size": 1, f"{ACTOR}.ppo_epochs": 2},
    "entropy, by sequence": {f"{ACTOR}.entropy_coeff": 0.1, f"{ACTOR}.loss_agg_mode": "seq-mean-token-mean"},
    "rloo, by sequence": {"algorithm.adv_estimator": "rloo", f"{ACTOR}.loss_agg_mode": "seq-mean-token-mean"},
    "dr. grpo": {"algorithm.norm_adv_by_std_in_grpo": False, f"{ACTOR}.loss_agg_mode": "seq-mean-token-sum-norm"},
    "gspo": {f"{ACTOR}.policy_loss.loss_mode": "gspo", "algorithm.adv_estimator": "opo"},
    "reinforce++": {
        "algorithm.adv_estimator": "reinforce_plus_plus",
        "algorithm.gamma": 0.9,
        "algorithm.use_kl_in_reward": True,
        "algorithm.kl_ctrl.kl_coef": 0.1,
    },
    "rollout correction": {
        f"{CORRECTION}.rollout_is": "sequence",
        f"{CORRECTION}.rollout_rs": "token_k1",
        f"{CORRECTION}.rollout_rs_threshold": "0.85_1.15",
    },
    "token weights": {f"{CORRECTION}.rollout_is": "token", f"{CORRECTION}.rollout_is_threshold": 1.05},
    "stale turns": {"arena.off_policy_steps": 1, f"{ACTOR}.clip_ratio_low": 0.05, f"{ACTOR}.clip_ratio_high": 0.05},
    "a policy's own keys": {
        f"{ACTOR}.ppo_epochs": 3,
        "arena.policies.ours.actor": {
            **{"use_kl_loss": True, "kl_loss_coef": 0.3, "kl_loss_type": "k2", "entropy_coeff": 0.1},
            **{"clip_ratio_low": 0.01, "clip_ratio_high": 0.02, "clip_ratio_c": 1.01, "grad_clip": 0.01},
        },
    },
    # Both updates must meet the same critic.
    "ppo": {"algorithm.adv_estimator": "gae", "algorithm.lam": 0.9, "critic.optim.lr": 0.0},
    "a user's estimator": {"algorithm.adv_estimator": "plus_or_minus_three", "arena.imports": [f"{TOY}/estimator.py"]},
}
LOSS_KEYS = ("algorithm", ACTOR)


def fixed_turns(base, adapter):
    """Make three groups of four: one of zero variance, one with two equal turns, and some with a tool's tokens."""
    rng = random.Random(0)
    turns = []
    for group, rewards in enumerate([(1, 0, 0.5, 0), (0.5, 0.5, 0.5, 0.5), (0, 1, 1, 0.25)]):
        prompt = rng.choices(range(40, 90), k=5 + 3 * group)
        for reward in rewards:
            ids = rng.choices(range(40, 90), k=rng.randrange(3, 9))
            mask = [1, *(int(rng.random() < 0.8) for _ in ids[1:])]
            exact = peft_logprobs(base, adapter, prompt, ids, 0.7).tolist()
            logprobs = [(value + rng.gauss(0, 0.1)) * sampled for value, sampled in zip(exact, mask, strict=True)]
            tokens = {"prompt_ids": prompt, "ids": ids, "mask": mask, "logprobs": logprobs, "temperature": 0.7}
            turns.append(Turn("solver", "", group=str(group), reward=float(reward), **tokens))
    turns[-1] = replace(turns[-2], reward=0.25)
    return turns


@functools.cache
def paper_config(recipe):
    return compose([f"+recipe={recipe}", "hardware=cpu", "scale=paper"])


def small_config(recipe, base, changes):
    config = paper_config(recipe).copy()
    sizes = {
        ATTENTION: "packed_sdpa",
        "critic.model.use_remove_padding": False,
        "actor_rollout_ref.model.path": str(base),
        "actor_rollout_ref.model.lora_rank": 4,
        "actor_rollout_ref.model.lora_alpha": 12,
        "actor_rollout_ref.rollout.n": 4,
        "data.train_batch_size": 3,
        "data.max_prompt_length": 64,
        "data.max_response_length": 64,
        f"{ACTOR}.optim.lr": 1e-3,
        f"{ACTOR}.optim.lr_scheduler_type": "constant",
        f"{ACTOR}.optim.total_training_steps": 1,
    }
    for key, value in (sizes | changes).items():
        OmegaConf.update(config, key, value, force_add=True)
    return config


@pytest.fixture(scope="module")
def result_of(tiny, tmp_path_factory):
    """Recipes with equal loss settings share a case."""
    home = tmp_path_factory.mktemp("update")
    adapter = random_adapter(tiny, 1)
    adapter.save(home / "adapter")
    turns = fixed_turns(tiny, home / "adapter")
    configs = {recipe: small_config(recipe, tiny, {}) for recipe in RECIPES}
    configs |= {name: small_config("grpo", tiny, changes) for name, changes in OPTIONS.items()}
    folders, by_loss = {}, {}
    for name, config in configs.items():
        loss = str([OmegaConf.to_container(OmegaConf.select(config, key), resolve=True) for key in LOSS_KEYS])
        folders[name] = by_loss.setdefault(name if name in OPTIONS else loss, home / str(len(by_loss)))
        if not folders[name].exists():
            folders[name].mkdir()
            torch.save({"config": config, "adapter": adapter, "turns": turns}, folders[name] / "case.pt")
    env = {**os.environ, "VERL_PLATFORM": CPU_PLATFORM, "GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([sys.executable, "-m", "tests.update_cases", home], cwd=ROOT, env=env, check=True)

    def result_of(name):
        result = torch.load(folders[name] / "result.pt", weights_only=False)
        assert "error" not in result, result["error"]
        return result

    return result_of


@pytest.mark.parametrize("name", [*RECIPES, *OPTIONS])
def test_the_gradient_is_verls_and_a_flipped_advantage_would_show(result_of, name):
    result = result_of(name)
    assert relative_difference(result["verl"], result["ours"], "/exp_avg") < 1e-4
    assert relative_difference(result["verl"], result["flipped"], "/exp_avg") > 0.05


def test_the_critic_has_verls_loss_and_gradient(result_of):
    result = result_of("ppo")
    assert result["critic"]["critic/vf_loss"] == pytest.approx(result["verl_critic"]["critic/vf_loss"], rel=1e-4)
    assert result["critic"]["critic/grad_norm"] == pytest.approx(result["verl_critic"]["grad_norm"], rel=1e-4)


def test_the_critic_starts_from_the_runs_seed_and_its_loss_falls_on_one_batch(result_of):
    first, again, other_seed = result_of("ppo")["critic_losses"]
    assert first == again and first[0] != other_seed[0]
    assert first[0] > first[1] > first[2]


def test_the_options_that_are_compared_have_an_effect_on_this_batch(result_of):
    assert 0 < result_of("rollout correction")["metrics"]["rollout_corr/rollout_rs_masked_fraction"] < 0.5
    assert result_of("reinforce++")["metrics"]["reward_kl_penalty"] != 0
    assert result_of("mini-batches and epochs")["metrics"]["pg_clipfrac"] > 0
    assert result_of("stale turns")["metrics"]["pg_clipfrac"] > 0
    assert result_of("scope")["metrics"]["kl_loss"] > 0
    assert result_of("agon")["metrics"]["flat_groups"] == 1
