"""Which attention a run gets, and that packing on SDPA is sound for every model that it is chosen for."""

import sys
import types

import pytest
import torch
from omegaconf import OmegaConf
from transformers import AutoConfig, AutoModelForCausalLM

from tests.packing import differences
from verl_arena.models.attention import PACKABLE, PACKED_SDPA
from verl_arena.plugins.launch.attention import FLASH, choose_attention, why_no_flash

SMALL = {
    "vocab_size": 64,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "initializer_range": 0.3,
}
BOTH_KINDS = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
OWN = {
    "gemma3_text": BOTH_KINDS,
    "olmo3": BOTH_KINDS,
    "mistral": {"sliding_window": 5},
    "mixtral": {"sliding_window": 5},
    "phi3": {"sliding_window": 5},
    "olmoe": {"num_experts": 8, "num_experts_per_tok": 2},
    "starcoder2": {"sliding_window": 5},
    "qwen2": {"use_sliding_window": True, **BOTH_KINDS},
    "qwen3": {"use_sliding_window": True, **BOTH_KINDS},
    "smollm3": {"use_sliding_window": True, **BOTH_KINDS},
    "qwen3_moe": {"use_sliding_window": True, "sliding_window": 5, "num_experts": 8, "moe_intermediate_size": 16},
}


def packed_against_alone(model_type, **own):
    def load(attention):
        torch.manual_seed(0)
        shape = AutoConfig.for_model(model_type, **SMALL, **own)
        return AutoModelForCausalLM.from_config(shape, attn_implementation=attention)

    generator = torch.Generator().manual_seed(0)
    sequences = [torch.randint(3, 64, (length,), generator=generator) for length in (13, 1, 4, 20)]
    return max(differences(load, sequences, torch.float32))


@pytest.mark.parametrize("model_type", sorted(PACKABLE))
def test_packed_sequences_give_the_logits_and_the_gradient_of_each_alone(model_type):
    assert packed_against_alone(model_type, **OWN.get(model_type, {})) < 1e-4


def test_the_comparison_fails_for_a_model_that_must_not_be_packed():
    assert packed_against_alone("gemma2", attn_logit_softcapping=0.5) > 0.01


@pytest.mark.parametrize(
    ("named", "pack", "model_type", "no_flash", "expected"),
    [
        (None, True, "qwen3", None, (FLASH, True)),
        (None, False, "qwen3", None, (FLASH, False)),
        (None, True, "qwen3", "absent", (PACKED_SDPA, True)),
        (None, False, "qwen3", "absent", ("sdpa", False)),
        (None, True, "qwen3_next", "absent", ("sdpa", False)),
        (None, True, "gemma2", "absent", ("eager", False)),
        ("sdpa", False, "gemma2", "absent", ("eager", False)),
        (None, True, "gpt_oss", "absent", ("eager", False)),
        ("sdpa", True, "llama", None, (PACKED_SDPA, True)),
        ("sdpa", False, "llama", None, ("sdpa", False)),
        ("eager", True, "llama", None, ("eager", False)),
        (PACKED_SDPA, False, "llama", None, ("sdpa", False)),
        (FLASH, True, "llama", "absent on this node", (FLASH, True)),
    ],
)
def test_the_choice(named, pack, model_type, no_flash, expected):
    chosen = choose_attention(named, pack, AutoConfig.for_model(model_type), no_flash)
    assert (chosen.implementation, chosen.packed) == expected
    assert ("not known to be sound" in str(chosen)) == (pack and not chosen.packed)
    assert ("absent" in str(chosen)) == (named is None and no_flash is not None)


def test_flash_attn_counts_only_if_it_imports(monkeypatch, tmp_path):
    bf16, fp32 = OmegaConf.create({}), OmegaConf.create({"mixed_precision": {"param_dtype": "fp32"}})
    (tmp_path / "flash_attn.py").write_text("raise ImportError('undefined symbol')")
    monkeypatch.syspath_prepend(tmp_path)
    assert "built for another torch" in why_no_flash("cuda", bf16)
    monkeypatch.setitem(sys.modules, "flash_attn", types.ModuleType("flash_attn"))
    assert why_no_flash("cuda", bf16) is None
    assert why_no_flash("cuda", fp32) and why_no_flash("cpu", bf16)


@pytest.mark.parametrize(("device", "vendor"), [("cuda", "nvidia"), ("cuda", "amd"), ("cpu", "cpu")])
def test_verl_picks_our_critic_which_loads_without_flash_attn(device, vendor, tiny, monkeypatch):
    from verl.workers.config import FSDPEngineConfig, HFModelConfig
    from verl.workers.engine import EngineRegistry

    import verl_arena.plugins.workers.policy  # noqa: F401

    monkeypatch.setenv("VERL_ENGINE_DEVICE", device)
    monkeypatch.setenv("VERL_ENGINE_VENDOR", vendor)
    engine = object.__new__(EngineRegistry.get_engine_cls("value_model", "fsdp2"))
    engine.model_config = HFModelConfig(path=str(tiny), override_config={"attn_implementation": PACKED_SDPA})
    engine.engine_config = FSDPEngineConfig()
    critic = engine._build_module()
    assert (critic.config._attn_implementation, critic.is_gradient_checkpointing) == (PACKED_SDPA, True)
    assert critic.score.out_features == 1
