"""Which attention a run gets, and that a tree of sequences is sound for every model that it is chosen for."""

import sys
import types

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from torch.nn.attention import varlen
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from tests.miniatures import WINDOW, miniature
from tests.packing import branching_sequences, differences
from verl_arena.models import attention
from verl_arena.models.attention import PACKED_SDPA, PACKED_VARLEN
from verl_arena.models.families import mixes_by_attention_alone, why_no_tree
from verl_arena.models.lora import ALL_LINEAR, default_targets, is_usual, skeleton
from verl_arena.plugins.launch.attention import FLASH, Kernels, choose_attention
from verl_arena.samplers.embedded.kv_store import ATTENTION, KVStore
from verl_arena.samplers.embedded.prefixes import Fill

# MusicGen has no default config.
KNOWN = [name for name in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES if not name.startswith("musicgen")]
AS_TREES = [name for name in KNOWN if not why_no_tree(AutoConfig.for_model(name))]
GRANITE_350M = {
    "layer_types": ["attention"] * 4,
    "num_local_experts": 0,
    "position_embedding_type": "rope",
    "mamba_n_heads": 8,
    "logits_scaling": 4,
}
CASES = {name: (name, {}) for name in AS_TREES} | {"granite-4.0-350m": ("granitemoehybrid", GRANITE_350M)}


def loader(model_type, **own):
    def load(implementation):
        torch.manual_seed(0)
        return AutoModelForCausalLM.from_config(miniature(model_type, **own), attn_implementation=implementation)

    return load


def tree_against_alone(model_type, implementation=PACKED_SDPA, **own):
    return max(differences(loader(model_type, **own), implementation, branching_sequences(64)))


def test_the_families_that_people_train_share_prefixes():
    assert {"llama", "mistral", "qwen2", "qwen3", "qwen3_moe", "gemma3_text", "olmo3", "phi3"} <= set(AS_TREES)


@pytest.mark.parametrize("case", CASES)
def test_a_tree_gives_the_log_probs_and_the_gradient_of_each_sequence_alone(case):
    model_type, own = CASES[case]
    assert mixes_by_attention_alone(miniature(model_type, **own), 64)
    assert tree_against_alone(model_type, **own) < 1e-4


@pytest.mark.parametrize("case", CASES)
@torch.inference_mode()
def test_the_samplers_fast_path_gives_the_models_own_logits(case):
    model_type, own = CASES[case]
    load = loader(model_type, **own)
    model, store = load(ATTENTION).eval(), KVStore(torch.device("cpu"), capacity=64)
    ids = torch.arange(3, 6 + 2 * WINDOW)[None]
    last = ids.shape[1] - 1
    store.reserve(1, last + 1)
    options = {"use_cache": False, "kv_store": store}
    model(input_ids=ids[:, :last], position_ids=store.begin_prefill([Fill(0, last)]), **options)
    logits = model(input_ids=ids[:, last:], position_ids=store.begin_decode([last]), logits_to_keep=1, **options).logits
    expected = load("eager").eval()(input_ids=ids, use_cache=False).logits[:, last:]
    assert (logits - expected).norm() / expected.norm() < 1e-4


def test_a_model_that_is_not_built_to_find_its_adapters_has_no_experts():
    for shape in filter(is_usual, map(miniature, AS_TREES)):
        assert default_targets(shape, False) == ALL_LINEAR
        assert not any("expert" in name for name, _ in skeleton(shape, False).named_parameters()), shape.model_type


@pytest.mark.parametrize(
    ("model_type", "own"),
    [
        ("gemma2", {"attn_logit_softcapping": 0.5}),
        ("lfm2", {"layer_types": ["conv", "full_attention"] * 2}),
        ("granitemoehybrid", GRANITE_350M | {"layer_types": ["mamba", "attention"] * 2, "mamba_chunk_size": 8}),
    ],
)
def test_the_comparison_fails_for_models_that_get_no_tree(model_type, own):
    assert why_no_tree(miniature(model_type, **own))
    assert tree_against_alone(model_type, **own) > 0.01


def test_a_window_that_only_a_models_files_name_is_not_applied():
    assert tree_against_alone("llama", sliding_window=WINDOW) < 1e-4


def flash_by_its_manual(query, key, value, starts, key_starts, most, most_keys, scale, window_size):
    """Compute what the variable-length kernels are documented to: the last query of a sequence meets its last key."""
    assert starts.dtype == key_starts.dtype == torch.int32
    assert (most, most_keys) == (starts.diff().max(), key_starts.diff().max())
    assert query.shape[2] == value.shape[2] and query.stride(2) == key.stride(2) == value.stride(2) == 1
    left, right = window_size
    outputs = []
    parts = query.split(starts.diff().tolist()), *(own.split(key_starts.diff().tolist()) for own in (key, value))
    for queries, keys, values in zip(*parts, strict=True):
        ages = torch.arange(len(queries))[:, None] + len(keys) - len(queries) - torch.arange(len(keys))
        is_seen = (ages >= -right) & (ages <= (np.inf if left == -1 else left))
        scores = torch.einsum("qhd,khd->hqk", queries, keys) * scale
        outputs.append(torch.einsum("hqk,khd->qhd", scores.masked_fill(~is_seen, -np.inf).softmax(-1), values))
    return torch.cat(outputs)


@pytest.mark.parametrize("model_type", ["qwen3", "gemma3_text", "deepseek_v3"])
@pytest.mark.parametrize("source", ["torch", "flash-attn"])
def test_the_variable_length_kernel_is_called_once_a_layer_with_the_right_layout(source, model_type, monkeypatch):
    """The kernels need a GPU, where `tests.bare` makes this comparison on them."""
    calls = []

    def from_torch(*layout, scale, window_size):
        calls.append(len(layout[3]) - 1)
        return flash_by_its_manual(*layout, scale, window_size)

    def from_flash_attn(query, key, value, *layout, softmax_scale, causal, window_size):
        assert causal and layout[-1] == 0.0
        key, value = (own.repeat_interleave(query.shape[1] // own.shape[1], dim=1) for own in (key, value))
        return from_torch(query, key, value, *layout[:-1], scale=softmax_scale, window_size=window_size)

    monkeypatch.setattr(varlen, "varlen_attn", from_torch)
    monkeypatch.setattr(attention, "flash_attn_kernel", lambda: from_flash_attn if source == "flash-attn" else None)
    assert tree_against_alone(model_type, PACKED_VARLEN) < 1e-4
    # Four layers, for the probe of the output layer and for the five branches.
    assert calls == [1] * 4 + [5] * 4


WITH_PACKAGE, TORCH_ONLY, NO_GPU = Kernels(None, True), Kernels(None, False), Kernels("no GPU", False)


@pytest.mark.parametrize(
    ("named", "pack", "model_type", "kernels", "expected", "said"),
    [
        (None, True, "qwen3", WITH_PACKAGE, (PACKED_VARLEN, True), None),
        (None, True, "qwen3", TORCH_ONLY, (PACKED_VARLEN, True), None),
        (FLASH, True, "qwen3", TORCH_ONLY, (PACKED_VARLEN, True), None),
        (None, True, "qwen3", NO_GPU, (PACKED_SDPA, True), "no GPU"),
        (None, False, "qwen3", WITH_PACKAGE, (FLASH, False), None),
        (None, False, "qwen3", TORCH_ONLY, ("sdpa", False), "flash-attn is missing"),
        (None, True, "qwen3_next", WITH_PACKAGE, (FLASH, False), "no shared prefixes: a recurrent layer"),
        (None, True, "qwen3_next", TORCH_ONLY, ("sdpa", False), "no shared prefixes: a recurrent layer"),
        (None, True, "gemma2", WITH_PACKAGE, (FLASH, True), "no shared prefixes: gemma2's attention"),
        (None, True, "gemma2", TORCH_ONLY, ("eager", False), "SDPA does not compute"),
        ("sdpa", False, "gemma2", NO_GPU, ("eager", False), "SDPA does not compute"),
        (None, True, "gpt_oss", NO_GPU, ("eager", False), "no shared prefixes"),
        (None, True, "gemma3", TORCH_ONLY, ("sdpa", False), "vision tower"),
        ("sdpa", True, "llama", WITH_PACKAGE, (PACKED_SDPA, True), None),
        ("sdpa", False, "llama", WITH_PACKAGE, ("sdpa", False), None),
        ("eager", True, "llama", WITH_PACKAGE, ("eager", False), None),
        (PACKED_SDPA, False, "llama", WITH_PACKAGE, ("sdpa", False), None),
        ("flash_attention_3", True, "llama", WITH_PACKAGE, ("flash_attention_3", True), "no shared prefixes"),
    ],
)
def test_the_choice(named, pack, model_type, kernels, expected, said):
    chosen = choose_attention(named, pack, AutoConfig.for_model(model_type), kernels)
    assert (chosen.implementation, chosen.packed) == expected
    assert said in str(chosen) if said else not chosen.reasons


def test_sequence_parallelism_takes_transformers_flash_attention():
    chosen = choose_attention(None, True, AutoConfig.for_model("qwen3"), WITH_PACKAGE, needs="splitting")
    assert (
        str(chosen)
        == "packed sequences on FlashAttention (no shared prefixes: splitting needs verl's own forward pass)"
    )
    assert chosen.implementation == FLASH


def test_flash_attn_counts_only_if_it_imports(monkeypatch, tmp_path):
    bf16, fp32 = OmegaConf.create({}), OmegaConf.create({"mixed_precision": {"param_dtype": "fp32"}})
    monkeypatch.setattr(
        "verl_arena.plugins.launch.attention.flash_attn_kernel", attention.flash_attn_kernel.__wrapped__
    )
    (tmp_path / "flash_attn.py").write_text("raise ImportError('undefined symbol')")
    monkeypatch.syspath_prepend(tmp_path)
    assert Kernels.of("cuda", bf16) == TORCH_ONLY
    monkeypatch.setitem(sys.modules, "flash_attn", types.SimpleNamespace(flash_attn_varlen_func=print))
    assert Kernels.of("cuda", bf16) == WITH_PACKAGE
    assert Kernels.of("cuda", fp32).no_flash
    assert Kernels.of("cpu", bf16).no_flash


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
