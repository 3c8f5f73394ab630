"""A tiny random model of each family that the docs list."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, PreTrainedTokenizerFast

from verl_arena.models.families import auto_class
from verl_arena.tools.byte_tokens import byte_tokenizer

SMALL = {
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 1024,
    "initializer_range": 0.15,
}
GROUPED = {"num_key_value_heads": 2, "head_dim": 32}
WINDOWED = {**GROUPED, "sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 16}
DELTA_NET = {
    **GROUPED,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
}
MAMBA = {"mamba_n_heads": 8, "mamba_d_head": 16, "mamba_d_state": 8, "mamba_chunk_size": 8, "num_key_value_heads": 2}
GEMMA4 = {**WINDOWED, "global_head_dim": 32, "hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": 300}
LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [4.0] * 8}
QWEN_EYES = {"hidden_size": 16, "intermediate_size": 16, "depth": 1, "num_heads": 2, "out_hidden_size": 64}
EYES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}

TEXT = {
    "llama": GROUPED,
    "mistral": {**GROUPED, "sliding_window": 5},
    "mixtral": {**GROUPED, "num_local_experts": 4},
    "qwen2": {"num_key_value_heads": 2},
    "qwen3": GROUPED,
    "qwen3_moe": {**GROUPED, **EXPERTS, "num_experts": 4, "mlp_only_layers": [0]},
    "qwen3_5_text": DELTA_NET,
    "gemma2": {**WINDOWED, "attn_logit_softcapping": 0.5},
    "gemma3_text": WINDOWED,
    "gemma4_text": GEMMA4,
    "phi3": {"rope_parameters": LONGROPE, "original_max_position_embeddings": 64},
    "olmo2": {},
    "olmo3": WINDOWED,
    "deepseek_v3": {
        **EXPERTS,
        **{"n_routed_experts": 4, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1, "num_key_value_heads": 4},
        **{"q_lora_rank": 16, "kv_lora_rank": 16, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 16},
    },
    "falcon": {},
    "nemotron": {"num_key_value_heads": 2},
    "granitemoehybrid": {
        **MAMBA,
        **{"layer_types": ["mamba", "attention"], "num_local_experts": 4, "shared_intermediate_size": 32},
    },
}
MULTIMODAL = {
    "qwen3_5": (DELTA_NET, QWEN_EYES),
    "qwen3_5_moe": ({**DELTA_NET, **EXPERTS, "num_experts": 4, "shared_expert_intermediate_size": 16}, QWEN_EYES),
    "gemma3": (WINDOWED, {**EYES, "image_size": 32, "patch_size": 2}),
    "gemma4": (GEMMA4, {**EYES, "num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 16}),
}
"""As those families are published: a text model with a vision tower."""
FROZEN_ONLY = ["falcon"]
FAMILIES = [family for family in (*TEXT, *MULTIMODAL) if family not in FROZEN_ONLY]


def save_family(family, folder, tokenizer=None, **own):
    tokenizer = tokenizer or byte_tokenizer()
    ids = {"eos_token_id": tokenizer.eos_token_id, "pad_token_id": tokenizer.pad_token_id, "bos_token_id": None}
    text = {**SMALL, **ids, "vocab_size": len(tokenizer), **own}
    if family in TEXT:
        shape = AutoConfig.for_model(family, **TEXT[family] | text)
    else:
        language, vision = MULTIMODAL[family]
        shape = AutoConfig.for_model(family, text_config=text | language, vision_config=vision)
    torch.manual_seed(0)
    auto_class(shape).from_config(shape).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def other_tokenizer():
    """No token has the id that it has in the byte tokenizer, and its template refuses a system message."""
    pieces = ["<s>", "</s>", "<pad>", *sorted(pre_tokenizers.ByteLevel.alphabet(), reverse=True), "it", "12", "34"]
    merges = [("i", "t"), ("1", "2"), ("3", "4")]
    backend = Tokenizer(models.BPE({piece: index for index, piece in enumerate(pieces)}, merges))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    backend.decoder = decoders.ByteLevel()
    template = (
        "{% for message in messages %}"
        "{% if message.role == 'system' %}{{ raise_exception('No system role') }}{% endif %}"
        "<s>{{ message.role }}: {{ message.content }}</s>{% endfor %}"
        "{% if add_generation_prompt %}<s>assistant: {% endif %}"
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", pad_token="<pad>", chat_template=template
    )
