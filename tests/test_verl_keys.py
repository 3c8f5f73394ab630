"""Every key of verl's is honoured, harmless or refused."""

import functools
import re

import pytest
from verl.utils.config import omega_conf_to_dataclass

from tests.e2e.runs import ROOT
from tests.verl_config import verls_keys
from verl_arena import ArenaError
from verl_arena.hydra_config.compose import compose
from verl_arena.plugins.launch.keys import classify, notes_on_keys, refuse_keys
from verl_arena.plugins.launch.keys.harmless import HARMLESS
from verl_arena.plugins.launch.keys.honoured import HONOURED
from verl_arena.plugins.launch.keys.paths import ACTOR, ROLLOUT
from verl_arena.plugins.launch.keys.refused import FIXED, TIED

ENTRIES = [*HONOURED, *HARMLESS, *FIXED, *TIED]


@functools.cache
def agon(*overrides):
    return compose(["+recipe=agon", "hardware=twin", "algorithm.adv_estimator=gae", *overrides])


def test_every_key_of_verls_is_classified():
    """A new one goes into one of the tables in plugins/launch/keys/."""
    assert len(verls_keys()) > 1000
    assert sorted(key for key in verls_keys() if classify(key) is None) == []


def test_every_entry_is_listed_once_and_is_still_verls():
    assert sorted({entry for entry in ENTRIES if ENTRIES.count(entry) > 1}) == []
    # Below these two, verl's YAML has a reference to another section.
    known = {*verls_keys(), f"{ROLLOUT}.mtp.enable", f"{ROLLOUT}.qat.enable"}
    # A DAPO script adds these.
    known |= {"reward.reward_kwargs.max_resp_len", "reward_model.reward_kwargs.max_resp_len"}
    known |= {"reward_model.overlong_buffer.len"}
    assert sorted(set(ENTRIES) - {classify(key)[1] for key in known}) == []


def test_a_new_key_beside_known_ones_is_not_classified():
    sections = (ACTOR, f"{ACTOR}.optim", f"{ACTOR}.fsdp_config", ROLLOUT, "data", "algorithm", "trainer", "critic")
    assert {classify(f"{section}.novelty") for section in sections} == {None}


@pytest.mark.parametrize(
    "override",
    [
        f"{ROLLOUT}.pipeline_model_parallel_size=2",
        f"{ROLLOUT}.response_length=100",
        f"{ROLLOUT}.quantization=fp8",
        f"{ROLLOUT}.trace.backend=weave",
        f"{ROLLOUT}.multi_turn.tool_config_path=tools.yaml",
        f"{ACTOR}.checkpoint.save_contents=[model,hf_model]",
        f"{ACTOR}.checkpoint.load_contents=[model]",
        "critic.ppo_mini_batch_size=4",
        "trainer.v1.trainer_mode=separate_async",
        "trainer.v1.sampler.custom_sampler.path=mine.py",
        "actor_rollout_ref.hybrid_engine=false",
    ],
)
def test_an_option_that_would_change_the_run_in_verl_is_refused(override):
    with pytest.raises(ArenaError, match=re.escape(override.partition("=")[0] + "=")):
        refuse_keys(agon(override))


def test_values_that_mean_the_same_are_taken():
    same = [f"{ROLLOUT}.response_length=12288", f"{ACTOR}.checkpoint.save_contents=[extra,model,optimizer]"]
    assert refuse_keys(agon(*same, f"{ACTOR}.ppo_mini_batch_size=4")) is None
    assert refuse_keys(agon("critic.enable=false", "critic.ppo_mini_batch_size=4")) is None


def test_a_key_that_is_set_in_vain_gets_a_note():
    config = agon("actor_rollout_ref.ref.fsdp_config.param_offload=true", "+trainer.sav_freq=1", "trainer.save_freq=1")
    assert list(notes_on_keys(config)) == [
        "trainer.sav_freq is not a key that verl-arena knows, so it may have no effect",
        "actor_rollout_ref.ref.fsdp_config.param_offload has no effect: "
        "the reference is each policy's own model, without what it has learned",
    ]


@pytest.mark.parametrize("hardware", [path.stem for path in sorted(ROOT.glob("configs/hardware/*.yaml"))])
def test_our_own_configs_set_nothing_in_vain(hardware):
    assert list(notes_on_keys(compose(["+recipe=scope", f"hardware={hardware}"]))) == []


def test_grad_clip_reaches_the_key_that_verls_engine_reads():
    config = agon(f"{ACTOR}.grad_clip=0.3", "critic.grad_clip=0.4", "scale=demo")
    assert omega_conf_to_dataclass(config.actor_rollout_ref.actor).optim.clip_grad == 0.3
    assert config.critic.optim.clip_grad == 0.4
