"""The plan of a run's memory on GPUs of 80 GiB: what it sets, what it says, and what it refuses."""

import re
from types import SimpleNamespace

import psutil
import pytest
import torch
from transformers import AutoConfig

from benchmarks.shapes import QWEN3_06B, QWEN3_8B, qwen3
from tests.e2e.runs import write_problems
from verl_arena import ArenaError
from verl_arena.hydra_config.compose import compose
from verl_arena.models.memory import ModelSize
from verl_arena.plugins.instance_config import instance_config, instances_in
from verl_arena.plugins.launch.keys.paths import ACTOR, MODEL, ROLLOUT
from verl_arena.plugins.launch.preflight import prepare
from verl_arena.tools.byte_tokens import byte_tokenizer

SHAPES = {
    "0.6B": QWEN3_06B,
    "4B": QWEN3_8B | {"hidden_size": 2560, "intermediate_size": 9728, "tie_word_embeddings": True},
    "8B": QWEN3_8B,
    "14B": QWEN3_8B
    | {"hidden_size": 5120, "intermediate_size": 17408, "num_hidden_layers": 40, "num_attention_heads": 40},
    "32B": QWEN3_8B
    | {"hidden_size": 5120, "intermediate_size": 25600, "num_hidden_layers": 64, "num_attention_heads": 64},
}
FULL = f"{MODEL}.lora_rank=0"
OFFLOAD = [f"{ACTOR}.fsdp_config.param_offload=true", f"{ACTOR}.fsdp_config.optimizer_offload=true"]


@pytest.fixture(scope="module")
def planned(tmp_path_factory):
    home = tmp_path_factory.mktemp("plan")
    for name, sizes in SHAPES.items():
        qwen3(sizes).save_pretrained(home / name)
        byte_tokenizer().save_pretrained(home / name)
    problems = write_problems(home / "problems.jsonl", 40)

    def planned(size, *more, gpus=1, recipe="grpo", elsewhere=True):
        """Return the header, and the samplers' config of each model."""
        usual = [f"+recipe={recipe}", "hardware=gpu", "scale=paper", "arena.gpu_memory=80", "arena.data.held_out=0"]
        places = [
            f"{MODEL}.path={home / size}",
            f"data.train_files={problems}",
            f"trainer.default_local_dir={home}/run",
        ]
        config = compose([*usual, *places, f"trainer.n_gpus_per_node={gpus}", *(own.format(home=home) for own in more)])
        plan = prepare(config, elsewhere)
        configs = (instance_config(config, instance) for instance in instances_in(config, plan.arena.settings))
        return "\n".join(plan.header), [own.actor_rollout_ref.rollout for own in configs]

    return planned


def answers_in(header):
    return [int(count) for count in re.findall(r"(\d+) sequences of", header)]


def test_a_small_model_leaves_its_sampler_most_of_the_gpu(planned):
    header, (rollout,) = planned("0.6B", recipe="agon")
    assert 0.85 < rollout.gpu_memory_utilization < 0.92
    assert rollout.tensor_model_parallel_size == 1
    assert answers_in(header) == [39]


def test_a_share_that_the_user_sets_is_kept(planned):
    header, (rollout,) = planned("0.6B", f"{ROLLOUT}.gpu_memory_utilization=0.5")
    assert rollout.gpu_memory_utilization == 0.5
    assert answers_in(header) == [21]


def test_without_a_size_nothing_is_planned_or_refused(planned):
    header, (rollout,) = planned("32B", "arena.gpu_memory=null")
    assert (rollout.gpu_memory_utilization, rollout.tensor_model_parallel_size) == (0.5, 1)
    assert "arena.gpu_memory=GIB" in header


def test_a_server_spans_the_fewest_gpus_that_hold_eight_answers(planned):
    header, (rollout,) = planned("32B", gpus=8)
    assert rollout.tensor_model_parallel_size == 2
    assert answers_in(header)[0] >= 8
    assert "Each model has 4 servers, with 2 GPUs per server" in header


def test_models_on_one_gpu_get_shares_by_their_size(planned):
    header, (small, large) = planned("0.6B", "+arena.policies.b.model={home}/4B", recipe="agon")
    assert small.gpu_memory_utilization < large.gpu_memory_utilization
    assert small.gpu_memory_utilization + large.gpu_memory_utilization < 0.75


def test_samplers_with_gpus_of_their_own_take_nearly_all_of_them(planned):
    header, (rollout,) = planned("8B", f"{ROLLOUT}.nnodes=1")
    assert rollout.gpu_memory_utilization > 0.92
    assert "for the sampling" in header


def test_samplers_that_never_sleep_leave_room_for_the_update(planned):
    asleep, awake = (planned("0.6B", f"{ROLLOUT}.free_cache_engine={frees}")[1][0] for frees in (True, False))
    assert awake.gpu_memory_utilization < asleep.gpu_memory_utilization - 0.02


@pytest.mark.parametrize(
    ("size", "overrides", "message", "remedy"),
    [
        (
            "14B",
            [],
            "the samplers need .* in addition to the 5. GiB that training keeps. Set .*param_offload=true",
            OFFLOAD,
        ),
        (
            "4B",
            [FULL, f"{ROLLOUT}.gpu_memory_utilization=0.5"],
            "gives the samplers 40 GiB, in addition to the 4. GiB",
            OFFLOAD,
        ),
        ("8B", [FULL], "an update takes 1.. GiB .*offload_policy=true", [f"{ACTOR}.fsdp_config.offload_policy=true"]),
        (
            "8B",
            [f"{ROLLOUT}.gpu_memory_utilization=0.2"],
            "they need .* Set it to null",
            [f"{ROLLOUT}.gpu_memory_utilization=null"],
        ),
        (
            "8B",
            [f"{ACTOR}.ppo_max_token_len_per_gpu=131072"],
            "Lower .*ppo_max_token_len",
            [f"{ACTOR}.ppo_max_token_len_per_gpu=32768"],
        ),
    ],
)
def test_what_cannot_fit_is_refused_and_the_named_keys_mend_it(planned, size, overrides, message, remedy):
    with pytest.raises(ArenaError, match=f"The run does not fit GPUs of 80 GiB: .*{message}"):
        planned(size, *overrides)
    assert answers_in(planned(size, *overrides, *remedy)[0])[0] >= 1


def test_the_hosts_memory_widens_the_servers_and_then_refuses_the_run(planned, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr("verl_arena.plugins.launch.preflight.check_this_machine", lambda *unused: None)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8)

    def on_a_host_of(gib):
        monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=gib * 2**30))
        return planned("8B", FULL, *OFFLOAD, gpus=8, elsewhere=False)

    header, (rollout,) = on_a_host_of(512)
    assert "offloaded 92 GiB, sleeping samplers 122 GiB" in header
    assert rollout.tensor_model_parallel_size == 1
    assert on_a_host_of(180)[1][0].tensor_model_parallel_size == 2
    with pytest.raises(ArenaError, match="does not fit this machine's 100 GiB of memory"):
        on_a_host_of(100)


@pytest.mark.parametrize(
    ("model_type", "sizes", "numbers"),
    [
        ("qwen3", {"num_key_value_heads": 8}, 4 * 1000 * 2 * 8 * 128),
        ("mistral", {"sliding_window": 100}, 4 * 100 * 2 * 8 * 128),
        ("qwen3_5_text", {}, 1 * 1000 * 2 * 4 * 256),
        ("deepseek_v3", {"first_k_dense_replace": 4}, 4 * 1000 * (512 + 64)),
    ],
)
def test_the_cache_follows_each_layers_kind(model_type, sizes, numbers):
    assert ModelSize.of(AutoConfig.for_model(model_type, num_hidden_layers=4, **sizes)).cached_numbers(1000) == numbers
