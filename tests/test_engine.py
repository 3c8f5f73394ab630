"""The engine gives the gradient of verl's stock one, on two ranks of uneven load, and its output layer is exact."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.e2e.runs import ROOT
from tests.families import save_family
from tests.miniatures import miniature
from tests.packing import as_tree, branching_sequences, each_alone
from tests.test_update import ACTOR, ATTENTION, MODEL, small_config
from verl_arena.models.attention import PACKED_SDPA
from verl_arena.models.head import Squash, Targets, score
from verl_arena.plugins.names import CPU_PLATFORM
from verl_arena.training.samples import Sample

TIED = {"tie_word_embeddings": True}
FULL = {f"{MODEL}.lora_rank": 0}
CHECKPOINTED = {f"{MODEL}.enable_gradient_checkpointing": True}
CASES = {
    "adapters, a tied output layer": ("qwen3", TIED, CHECKPOINTED),
    "full weights, a tied output layer": ("qwen3", TIED, FULL),
    "full weights, sliding windows": ("olmo3", {}, FULL | CHECKPOINTED),
    "an adapter on the output layer": ("mistral", TIED, {f"{MODEL}.target_modules": ["q_proj", "lm_head"]}),
    "capped logits": ("gemma3_text", {"final_logit_softcapping": 2.0}, FULL),
    "padded rows": (
        "gemma2",
        {"attn_logit_softcapping": None},
        {f"{MODEL}.use_remove_padding": False, ATTENTION: "sdpa"},
    ),
}


def samples():
    """Rows that branch in their prompts and in their answers, and a long one that loads the ranks unevenly."""
    rng = np.random.default_rng(0)
    rows = []
    for row, ids in enumerate([*branching_sequences(250), rng.integers(250, size=70)]):
        prompt, answer = np.split(ids, [1 + row % (len(ids) - 1)])
        mask = rng.random(len(answer)) < 0.8
        mask[0] = True
        moves = np.flatnonzero(mask)[:: 2 + row] if row % 2 else ()
        legal = {int(at): (int(answer[at]), *range(250, 251 + row)) for at in moves}
        logprobs = np.where([at in legal for at in range(len(answer))], -1.0, -6.0).astype(np.float32)
        advantages = rng.normal(size=len(answer)).astype(np.float32)
        rows.append(Sample(prompt.tolist(), answer.tolist(), mask, logprobs, advantages, 0.6 + row / 10, legal))
    return rows


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("engine")
    for name, (family, own, changes) in CASES.items():
        model = save_family(family, home / name / "model", **own)
        config = small_config("grpo", model, {f"{ACTOR}.entropy_coeff": 0.1} | changes).actor_rollout_ref
        max_tokens = 20 if config.model.use_remove_padding else 70
        torch.save({"config": config, "samples": samples(), "max_tokens": max_tokens}, home / name / "case.pt")
    env = {**os.environ, "VERL_PLATFORM": CPU_PLATFORM, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-m", "tests.engine_ranks", home], cwd=ROOT, env=env, check=True)
    return home


@pytest.mark.parametrize("name", CASES)
def test_the_gradient_is_that_of_verls_stock_engine(home, name):
    result = torch.load(home / name / "result.pt")
    difference = (result["ours"] - result["verl"]).norm() / result["verl"].norm()
    print(difference)
    assert difference < 1e-4
    assert sorted(result["real_rows"]) == [2, 6]
    assert len(result["passes"]) > 1


def test_the_temperature_divides_bf16_logits_in_fp32():
    logits = (torch.randn(1, 50, 300, generator=torch.Generator().manual_seed(0)) * 10).bfloat16()
    tokens = torch.arange(50)
    targets = Targets(tokens, tokens, torch.full((50,), 0.6), torch.zeros(0, 1, dtype=torch.long))
    found = score(lambda **unused: SimpleNamespace(logits=logits), {}, targets, None).log_probs
    exact = (logits[0].double() / 0.6).log_softmax(-1)[tokens, tokens]
    assert (found - exact).abs().max() < 1e-4
    assert ((logits[0] / 0.6).double().log_softmax(-1)[tokens, tokens] - exact).abs().max() > 0.05


def test_a_model_that_does_something_unknown_to_its_logits_makes_them_itself():
    def load(attention):
        torch.manual_seed(0)
        model = AutoModelForCausalLM.from_config(miniature("llama"), attn_implementation=attention)
        model.register_forward_hook(lambda _, inputs, output: SimpleNamespace(logits=output.logits.abs()))
        return model

    assert Squash.of(load(PACKED_SDPA), "cpu") is None
    sequences = branching_sequences(64)
    torch.testing.assert_close(as_tree(load(PACKED_SDPA), sequences), each_alone(load("eager"), sequences))
