"""A tiny config of any family that transformers has, with the kinds of layers that the family's default has."""

from transformers import CONFIG_MAPPING

WINDOW = 5
SIZES = {
    "vocab_size": 64,
    "vocab_size_per_layer_input": 64,
    "hidden_size": 32,
    "hidden_size_per_layer_input": 8,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "initializer_range": 0.3,
    **dict.fromkeys(("head_dim", "global_head_dim", "kv_channels", "qk_rope_head_dim", "qk_nope_head_dim"), 8),
    **{"v_head_dim": 8, "qk_head_dim": 16, "q_lora_rank": 16, "kv_lora_rank": 16},
    **dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts"), 4),
    **dict.fromkeys(("num_experts_per_tok", "moe_k", "moe_topk", "zero_expert_num"), 2),
    **{"n_group": 1, "topk_group": 1, "first_k_dense_replace": 1, "n_shared_experts": 1},
    **dict.fromkeys(("num_hidden_layers", "num_layers", "num_layers_per_stack"), 4),
    **{"num_kv_shared_layers": 2, "sliding_window": WINDOW, "use_sliding_window": True, "max_window_layers": 1},
}


def miniature(model_type, **own):
    """Where a family can have a sliding window, it has one that a test's sequences exceed."""
    kind = CONFIG_MAPPING[model_type]
    default = kind().to_dict()
    sizes = {key: value for key, value in SIZES.items() if key in default}
    sizes |= {key: 16 for key in default if key.endswith(("intermediate_size", "ffn_hidden_size"))}
    if "kv_lora_rank" in default:
        sizes["num_key_value_heads"] = SIZES["num_attention_heads"]
    if "sliding_attention" in (default.get("layer_types") or ()):
        sizes["layer_types"] = ["sliding_attention", "full_attention"] * 2
    elif "layer_types" in default and not default["layer_types"]:
        sizes["layer_types"] = ["full_attention"] * 4
    return kind(**sizes | own)
