"""The GPU path: FSDP2 in bf16, packed sequences, offloading, and vLLM that sleeps and wakes."""

import importlib.util
import json
import shutil

import pytest
import torch

from tests.e2e import unlike
from tests.e2e.runs import (
    check_sampler_probes,
    lines,
    peft_logprobs,
    probed,
    relative_difference,
    small_agon,
    start,
    steps,
    tensors,
)
from verl_arena.plugins.launch.keys.paths import ACTOR, MODEL, ROLLOUT

pytestmark = [pytest.mark.e2e, pytest.mark.gpu]

BF16_TOLERANCE = 0.25
"""In log space at temperature 0.6: twice what bf16 costs this model on a CPU. The wrong adapter must double it."""
GRADIENT_TOLERANCE = 0.1
"""Relative. On a CPU, this model's bf16 gradient is 0.03 from its fp32 one."""

TWO_GPUS = "trainer.n_gpus_per_node=2"
OFFLOAD = [f"{ACTOR}.fsdp_config.param_offload=true", f"{ACTOR}.fsdp_config.optimizer_offload=true"]
OFFLOAD_POLICY = [f"{ACTOR}.fsdp_config.offload_policy=true"]
PADDED = [f"{MODEL}.use_remove_padding=false", f"{MODEL}.override_config.attn_implementation=sdpa"]
ULYSSES = f"{ACTOR}.ulysses_sequence_parallel_size=2"
ON_SDPA = f"{MODEL}.override_config.attn_implementation=sdpa"
HAS_FLASH = importlib.util.find_spec("flash_attn") is not None

ON_VLLM = {
    "resident": [],
    "kl_loss": [f"{ACTOR}.use_kl_loss=true"],
    "ppo": ["algorithm.adv_estimator=gae"],
    "offloaded": OFFLOAD,
    "two_replicas": [TWO_GPUS],
    "tensor_parallel": [TWO_GPUS, f"{ROLLOUT}.tensor_model_parallel_size=2"],
}
LAYOUTS = {
    "packed": [],
    "two_ranks": [TWO_GPUS],
    "packed_on_sdpa": [ON_SDPA],
    "ulysses": [TWO_GPUS, ULYSSES],
}
RESUMED = {
    "offloaded": OFFLOAD,
    "offload_policy": OFFLOAD_POLICY,
    "fused_optimizer": [f"++{ACTOR}.optim.override_optimizer_config={{fused:true}}"],
}

needs_two_gpus = pytest.mark.skipif(
    torch.cuda.device_count() < 2, reason=f"needs 2 GPUs, and torch sees {torch.cuda.device_count()}"
)
needs_flash = pytest.mark.skipif(not HAS_FLASH, reason="needs flash-attn")


def cases(table):
    needs = {TWO_GPUS: needs_two_gpus, ULYSSES: needs_flash}
    return [pytest.param(own, id=name, marks=[needs[o] for o in own if o in needs]) for name, own in table.items()]


def agon_on_vllm(tiny, problems):
    return [
        *small_agon(tiny, problems),
        "hardware=gpu",
        "trainer.n_gpus_per_node=1",
        "trainer.total_training_steps=3",
        "arena.policies.a.init_std=0.1",
        "arena.policies.b.init_std=0.1",
        f"{ACTOR}.optim.lr=2e-2",
        # Half a GPU would be millions of this model's cache blocks, and vLLM keeps a Python object for each.
        f"++{ROLLOUT}.engine_kwargs.vllm.kv_cache_memory_bytes={2**30}",
    ]


def same_samples(tiny, problems):
    """Two steps whose samples do not depend on the trainer's rounding. Policy a's rows have two temperatures."""
    return [
        "+recipe=tastes",
        "scale=demo",
        "hardware=gpu",
        f"{MODEL}.path={tiny}",
        f"data.train_files={problems}",
        "trainer.n_gpus_per_node=1",
        "trainer.total_training_steps=2",
        "trainer.save_freq=1",
        f"{ROLLOUT}.name=embedded",
        f"{ROLLOUT}.dtype=float32",
        f"{ACTOR}.optim.lr=1e-8",
        "arena.policies.b.lr=1e-8",
    ]


@pytest.fixture(scope="module", autouse=True)
def gpu():
    assert torch.cuda.is_available(), "these tests need a GPU"


@pytest.fixture(scope="module", params=cases(ON_VLLM))
def run(request, tiny, problems, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpu")
    trainer, env = probed()
    start(folder, *agon_on_vllm(tiny, problems), *request.param, trainer, env=env)
    return folder / "run"


@pytest.fixture(scope="module")
def padded(tiny, problems, tmp_path_factory):
    """The layout that the CPU lane checks against verl's own step."""
    folder = tmp_path_factory.mktemp("padded")
    start(folder, *same_samples(tiny, problems), *PADDED)
    return folder / "run"


def test_flash_attention_is_active_where_it_is_installed(run):
    expected = "flash_attention_2" if HAS_FLASH else "packed_sdpa"
    assert json.loads((run / "probes.json").read_text())["attention"] == expected


def test_each_policy_matches_between_sampler_and_trainer(run, tiny):
    check_sampler_probes(run, tiny, last_step=3, tolerance=BF16_TOLERANCE)
    for row in steps(run):
        for policy in "ab":
            assert row[f"policy/{policy}/grad_norm"] > 0
            assert row[f"policy/{policy}/logprob_gap"] < 2 * BF16_TOLERANCE


def test_sleep_frees_memory_and_an_unchanged_adapter_survives_it(run, tiny):
    report = json.loads((run / "probes.json").read_text())
    assert report["free_asleep"] > report["free_awake"] + 2**28
    woken = report["woken"]
    expected = peft_logprobs(tiny, run / "global_step_3/policies/a", report["prompt"], woken["ids"], 0.6)
    assert (expected - torch.tensor(woken["logprobs"])).abs().max() < BF16_TOLERANCE


@pytest.mark.parametrize("layout", cases(LAYOUTS))
def test_packed_sequences_give_the_gradients_of_padded_ones(padded, layout, tiny, problems, tmp_path):
    start(tmp_path, *same_samples(tiny, problems), *layout)
    check_same_gradients(padded, tmp_path / "run")


@pytest.mark.parametrize("options", cases(RESUMED))
def test_each_policy_keeps_its_optimizer_state_through_a_resume(padded, options, tiny, problems, tmp_path):
    run = shutil.copytree(padded, tmp_path / "run")
    shutil.rmtree(run / "global_step_2")
    start(tmp_path, *same_samples(tiny, problems), *options)
    check_same_gradients(padded, run)


@needs_two_gpus
def test_offloading_uneven_shards_is_refused(tiny, problems, tmp_path):
    """The model's vocabulary has an odd size."""
    done = start(tmp_path, *same_samples(tiny, problems), TWO_GPUS, *OFFLOAD, check=False)
    assert done.returncode != 0
    assert "do not split evenly over 2 GPUs" in done.stdout + done.stderr + (tmp_path / "run/verl.log").read_text()


def check_same_gradients(expected, run):
    def texts(folder):
        return [turn["text"] for row in lines(folder / "episodes/train_000002.jsonl") for turn in row["turns"]]

    assert texts(run) == texts(expected)
    for policy in "ab":
        # Adam's first moment holds both steps' gradients. Clipping hides their scale, so the norms are compared too.
        mine, theirs = tensors(run, 2, policy), tensors(expected, 2, policy)
        assert relative_difference(theirs, mine, "exp_avg") < GRADIENT_TOLERANCE
        assert relative_difference(theirs, mine, "step") == 0
        assert relative_difference(theirs, mine, ".weight") < 1e-4
        for row, other in zip(steps(run), steps(expected), strict=True):
            norm = f"policy/{policy}/grad_norm"
            assert row[norm] == pytest.approx(other[norm], rel=GRADIENT_TOLERANCE)
            assert row[f"policy/{policy}/logprob_gap"] < 2 * BF16_TOLERANCE


APART = [f"{ROLLOUT}.nnodes=1", f"{ROLLOUT}.n_gpus_per_node=1"]


@pytest.mark.parametrize(
    "own", [[], OFFLOAD, pytest.param(APART, marks=needs_two_gpus)], ids=["turns", "offloaded", "apart"]
)
def test_two_models_learn_one_of_them_with_all_weights(tiny, tmp_path, own):
    options = ["hardware=gpu", "trainer.n_gpus_per_node=1", f"{ACTOR}.use_kl_loss=true"]
    options.append(f"++{ROLLOUT}.engine_kwargs.vllm.kv_cache_memory_bytes={2**30}")
    start(tmp_path, *unlike.overrides(tiny, tmp_path), *options, *own)
    unlike.check_learning(tmp_path / "run", gap=2 * BF16_TOLERANCE)
