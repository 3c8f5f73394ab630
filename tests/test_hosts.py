"""Several models in one run, without Ray: who speaks through which, what is loaded, and what is refused."""

import asyncio

import pytest

from tests.e2e.runs import TOY, write_problems
from tests.families import other_tokenizer, save_family
from tests.support import PROBLEM, add_checkpoint, open_config, settings
from tests.test_check import ON_A_GPU
from verl_arena import ArenaError
from verl_arena.arena import Arena
from verl_arena.hydra_config.compose import compose
from verl_arena.hydra_config.settings import settings_of
from verl_arena.plugins.instance_config import instance_config, instances_in
from verl_arena.plugins.launch.keys.paths import MODEL, ROLLOUT
from verl_arena.plugins.resources import Needs
from verl_arena.samplers.router import Router
from verl_arena.settings.instances import needed_instances
from verl_arena.storage.checkpoint import manifest_of
from verl_arena.tools.main import main
from verl_arena.tools.testing import Scripted, byte_tokenizer

PAIR = {"first": {"policy": "a"}, "second": {"policy": "b"}}


@pytest.mark.parametrize(
    ("policies", "more", "expected"),
    [
        ({"a": {}, "b": {"lora_rank": 4, "model": "tiny"}}, {}, {"base": {"a": 16, "b": 4}}),
        ({"a": {"model": "x"}, "b": {"model": "x"}}, {}, {"base:a": {"a": 16, "b": 16}}),
        ({"a": {"lora_rank": 0}, "b": {"lora_rank": 0}}, {}, {"a": {"a": 0}, "b": {"b": 0}}),
        ({"a": {"lora_rank": 0}, "b": {}}, {"judge": {"judge": True}}, {"a": {"a": 0}, "base": {"b": 16}}),
        ({"a": {}, "b": {}}, {"judge": {"judge": True, "model": "x"}}, {"base": {"a": 16, "b": 16}, "base:judge": {}}),
        (
            {"a": {}, "b": {"model": "x", "lora_rank": 0}},
            {"second": {"policy": "b", "baseline": "base"}},
            {"base": {"a": 16}, "b": {"b": 0}, "base:b": {}},
        ),
    ],
)
def test_a_model_is_loaded_once_for_its_adapters_once_for_each_whole_policy_and_never_in_vain(policies, more, expected):
    instances = needed_instances(settings(roles=PAIR | more, policies=policies), None)
    assert {instance.name: instance.ranks for instance in instances} == expected


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    return save_family("llama", tmp_path_factory.mktemp("other"), other_tokenizer())


@pytest.fixture
def usual(tiny, other, tmp_path):
    problems = write_problems(tmp_path / "problems.jsonl", 6)
    roles = "+arena.roles={first:{policy:a},second:{policy:b,baseline:base}}"
    models = [f"{MODEL}.path={tiny}", f"+arena.policies={{a:{{lr:1.0}},b:{{model:{other}}}}}"]
    places = [f"data.train_files={problems}", f"trainer.default_local_dir={tmp_path}/run"]
    sizes = ["scale=demo", "arena.data.held_out=2"]
    return ["+arena=base", roles, *models, f"arena.workflow={{path:{TOY}/toy.py,name:together}}", *places, *sizes]


def test_each_seat_has_its_own_tokenizer_and_in_a_replay_its_own_untrained_model(usual, other):
    more = ["hardware=cpu", "arena.credit.name=leave_one_out", f"+arena.roles.third.model={other}"]
    arena = Arena(settings_of(compose([*usual, *more])))
    samplers = {
        "base": Scripted(lambda *_: "#### 7", byte_tokenizer()),
        "base:b": Scripted(lambda policy, *_: f"{policy} 1234", other_tokenizer()),
    }
    arena.sampler = Router(arena.settings, samplers)
    (episode,) = asyncio.run(arena.train(PROBLEM, 1, 1))
    assert [(turn.policy, turn.text) for turn in episode.turns] == [
        ("a", "#### 7"),
        ("b", "b 1234"),
        ("base", "base 1234"),
    ]
    asked = {instance: {(call["policy"], call["prompt"]) for call in own.calls} for instance, own in samplers.items()}
    assert asked["base"] == {("a", "<|user|>What is 3 + 4?<|end|><|assistant|>")}
    assert asked["base:b"] == {(policy, "<s>user: What is 3 + 4?</s><s>assistant: ") for policy in ("b", "base")}
    assert len(samplers["base:b"].calls) == 3


def test_each_model_gets_its_own_config_and_a_share_of_the_gpus_that_it_is_on(usual, other, tiny):
    from verl_arena.plugins.launch.preflight import prepare

    more = ["+arena.policies.b.lora_rank=0", "+arena.policies.b.gpus=2", f"{ROLLOUT}.gpu_memory_utilization=0.8"]
    config = compose([*usual, *more, "hardware=gpu", "trainer.n_gpus_per_node=4"])
    instances = instances_in(config, prepare(config, elsewhere=True).arena.settings)
    found = [instance_config(config, instance) for instance in instances]
    models = [(own.actor_rollout_ref.model.path, own.actor_rollout_ref.model.lora_rank) for own in found]
    assert models == [(str(tiny), 16), (str(other), 0), (str(other), 0)]
    assert [own.actor_rollout_ref.rollout.gpu_memory_utilization for own in found] == [0.4, 0.8, 0.4]
    assert [own.trainer.n_gpus_per_node for own in found] == [4, 2, 4] and Needs.of(
        config, settings_of(config)
    ).gpus == 6


def test_check_shows_every_model(usual, other, capsys):
    main(["check", *usual, "+arena.policies.b.lora_rank=0", *ON_A_GPU])
    printed = capsys.readouterr().out
    assert all(f"{other}, {held}, vllm" in printed for held in ("full fine-tuning for b", "frozen"))
    assert printed.count("            training ") == 2 and printed.count("            sampling ") == 3


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("arena.policies.b.model=/nowhere", "arena.policies.b.model: cannot load a model"),
        ("+arena.policies.a.lora_rank=-1", "arena.policies.a.lora_rank"),
        ("+arena.policies.a.lora_rank=0 +arena.policies.a.init_std=1", "uses full fine-tuning, so it has no adapter"),
        ("+arena.roles.first.model=x", "is frozen, so it has no policy"),
        ("+arena.roles.first.gpus=1", "and it names none"),
        ("+arena.policies.a.gpus=1 +arena.policies.b.gpus=1", "Leave at least one on the run's"),
        (
            "arena.policies.b.model=null +arena.policies.a.gpus=1 +arena.policies.b.gpus=2",
            "differ, but they apply to the same",
        ),
        ("algorithm.adv_estimator=gae", "A critic reads one model's tokens"),
        ("arena.off_policy_steps=2", "arena.off_policy_steps"),
        ("arena.off_policy_steps=1", "vLLM cannot sleep through the update"),
        (f"{ROLLOUT}.n_gpus_per_node=3", "only with .*nnodes"),
        (f"+arena.policies.a.model=OTHER {MODEL}.custom_chat_template=x", "every role uses another model"),
    ],
)
def test_what_cannot_work_is_refused_before_ray(usual, other, overrides, message):
    with pytest.raises(SystemExit, match=message):
        main(["check", *usual, *overrides.replace("OTHER", str(other)).split(), *ON_A_GPU])


def test_overlap_on_vllm_takes_gpus_that_do_not_train(usual, capsys):
    main(
        ["check", *usual, "arena.off_policy_steps=1", f"{ROLLOUT}.nnodes=1", f"{ROLLOUT}.n_gpus_per_node=3", *ON_A_GPU]
    )
    assert capsys.readouterr().out.count("vllm sampler on 3 dedicated rollout GPUs") == 2


def test_a_checkpoint_of_other_models_or_of_an_adapter_is_refused(usual, tiny):
    one_model = [*usual, "hardware=cpu", "arena.policies.b.model=null"]
    add_checkpoint(open_config(compose(one_model)), tiny, 2)
    with pytest.raises(ArenaError, match=f"trained with the base {tiny}"):
        open_config(compose([*usual, "hardware=cpu"]))
    with pytest.raises(ArenaError, match="trained with an adapter for b"):
        open_config(compose([*one_model, "+arena.policies.b.lora_rank=0"]))


def test_a_manifest_names_only_the_bases_that_are_not_the_runs():
    def bases(**policies):
        return manifest_of(settings(roles=PAIR, policies={"a": {}, **policies}), 1, "", {}, 0).bases

    assert bases(b={"lora_rank": 4}) == {}
    assert bases(b={"model": "x"}) == {"b": "x"}
