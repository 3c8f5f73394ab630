"""The GPU path: FSDP2 in bf16, packed sequences, offloading, and both samplers. `tests.gpu` runs it in parts."""

import importlib.util
import json
import os
import shutil

import pytest
import torch

from tests.e2e import unlike
from tests.e2e.runs import (
    DEVICE_VARIABLE,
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

VLLM = f"{ROLLOUT}.name=vllm"
APART = [f"{ROLLOUT}.nnodes=1", f"{ROLLOUT}.n_gpus_per_node=1"]
ON_CPU = os.environ.get(DEVICE_VARIABLE) == "cpu"
HARDWARE = ["hardware=twin" if ON_CPU else "hardware=gpu", "trainer.n_gpus_per_node=1"]
# A GPU's share would be millions of this model's cache blocks, and vLLM keeps a Python object for each.
SMALL_CACHE = f"++{ROLLOUT}.engine_kwargs.vllm.kv_cache_memory_bytes={2**30}"

# `tests.gpu` picks its parts by these names.
SETTINGS = {
    "resident": [],
    "kl_loss": [f"{ACTOR}.use_kl_loss=true"],
    "ppo": ["algorithm.adv_estimator=gae"],
    "offloaded": OFFLOAD,
    "two_gpus": [TWO_GPUS],
}
TENSOR_PARALLEL = {"two_gpus_a_server-vllm": [TWO_GPUS, VLLM, f"{ROLLOUT}.tensor_model_parallel_size=2"]}
LAYOUTS = {
    "layout_packed": [],
    "layout_packed_on_sdpa": [ON_SDPA],
    "two_gpus": [TWO_GPUS],
    "two_gpus_ulysses": [TWO_GPUS, ULYSSES],
}
RESUMED = {
    "offloaded": OFFLOAD,
    "offload_policy": OFFLOAD_POLICY,
    "fused_optimizer": [f"++{ACTOR}.optim.override_optimizer_config={{fused:true}}"],
}
PLACES = {"in_turns": [], "offloading": OFFLOAD, "two_gpus": APART}

needs_a_gpu = pytest.mark.skipif(ON_CPU, reason="needs a real GPU")
needs_two_gpus = pytest.mark.skipif(not ON_CPU and torch.cuda.device_count() < 2, reason="needs 2 GPUs")
NEEDS = {
    TWO_GPUS: needs_two_gpus,
    APART[0]: needs_two_gpus,
    ULYSSES: pytest.mark.skipif(not HAS_FLASH, reason="needs flash-attn"),
    VLLM: pytest.mark.skipif(not importlib.util.find_spec("vllm"), reason="needs vLLM"),
    OFFLOAD_POLICY[0]: needs_a_gpu,
    f"{ROLLOUT}.tensor_model_parallel_size=2": needs_a_gpu,
}


def cases(table):
    return [pytest.param(own, id=name, marks=[NEEDS[o] for o in own if o in NEEDS]) for name, own in table.items()]


def on_both_samplers(table):
    samplers = ("embedded", "vllm")
    return {f"{name}-{kind}": [*own, f"{ROLLOUT}.name={kind}"] for name, own in table.items() for kind in samplers}


def agon(tiny, problems):
    return [
        *small_agon(tiny, problems),
        *HARDWARE,
        SMALL_CACHE,
        "trainer.total_training_steps=3",
        "arena.policies.a.init_std=0.1",
        "arena.policies.b.init_std=0.1",
        f"{ACTOR}.optim.lr=2e-2",
        f"{ROLLOUT}.agent.num_workers=1",
    ]


def same_samples(tiny, problems):
    """Two steps whose samples do not depend on the trainer's rounding. Policy a's rows have two temperatures."""
    return [
        "+recipe=tastes",
        "scale=demo",
        *HARDWARE,
        f"{ROLLOUT}.agent.num_workers=1",
        f"{MODEL}.path={tiny}",
        f"data.train_files={problems}",
        "trainer.total_training_steps=2",
        "trainer.save_freq=1",
        f"{ROLLOUT}.name=embedded",
        f"{ROLLOUT}.dtype=float32",
        f"{ACTOR}.optim.lr=1e-8",
        "arena.policies.b.lr=1e-8",
    ]


@pytest.fixture(scope="module", autouse=True)
def gpu():
    assert ON_CPU or torch.cuda.is_available(), "these tests need a GPU, and `python -m tests.gpu` to start them"


@pytest.fixture(scope="module", params=cases(on_both_samplers(SETTINGS) | TENSOR_PARALLEL))
def run(request, tiny, problems, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpu")
    trainer, env = probed()
    start(folder, *agon(tiny, problems), *request.param, trainer, env=env)
    return folder / "run"


@pytest.fixture(scope="module")
def padded(tiny, problems, tmp_path_factory):
    """The layout that the CPU lane checks against verl's own step."""
    folder = tmp_path_factory.mktemp("padded")
    start(folder, *same_samples(tiny, problems), *PADDED)
    return folder / "run"


def test_flash_attention_is_active_where_the_gpu_has_it(run):
    expected = "packed_sdpa" if ON_CPU or torch.cuda.get_device_capability()[0] < 8 else "packed_varlen"
    assert json.loads((run / "probes.json").read_text())["attention"] == expected


def test_each_policy_matches_between_sampler_and_trainer(run, tiny):
    check_sampler_probes(run, tiny, last_step=3, tolerance=BF16_TOLERANCE)
    for row in steps(run):
        for policy in "ab":
            assert row[f"policy/{policy}/grad_norm"] > 0
            assert row[f"policy/{policy}/logprob_gap"] < 2 * BF16_TOLERANCE
            assert 0 < row[f"policy/{policy}/logprob_gap_mean"] < BF16_TOLERANCE / 4


def test_sleep_frees_memory_and_an_unchanged_adapter_survives_it(run, tiny):
    report = json.loads((run / "probes.json").read_text())
    if "woken" not in report:
        pytest.skip("only vLLM sleeps")
    assert ON_CPU or report["free_asleep"] > report["free_awake"] + 2**28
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


@needs_a_gpu
@needs_two_gpus
def test_offloading_uneven_shards_on_two_gpus_is_refused(tiny, problems, tmp_path):
    """The model's vocabulary has an odd size."""
    done = start(tmp_path, *same_samples(tiny, problems), TWO_GPUS, *OFFLOAD, check=False)
    assert done.returncode != 0
    assert "do not split evenly over 2 GPUs" in done.stdout + done.stderr + (tmp_path / "run/verl.log").read_text()


def check_same_gradients(expected, run):
    def texts(folder):
        return [turn["text"] for row in lines(folder / "episodes/train_000002.jsonl.gz") for turn in row["turns"]]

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


@pytest.mark.parametrize("own", cases(on_both_samplers(PLACES)))
def test_two_models_learn_one_of_them_with_all_weights(tiny, tmp_path, own):
    options = [*HARDWARE, SMALL_CACHE, f"{ACTOR}.use_kl_loss=true", "trainer.save_freq=1"]
    start(tmp_path, *unlike.overrides(tiny, tmp_path), *options, *own)
    unlike.check_updates(tmp_path / "run")
    # A GPU's runs differ at one seed. Policy a starts near 0.15, and has ended anywhere from 0.46 to 0.98.
    unlike.check_learning(tmp_path / "run", gap=2 * BF16_TOLERANCE, least=0.35, gain=0.2)
