"""How model families differ, as far as their transformers configs tell."""

import inspect
from typing import Any

import transformers

from verl_arena.errors import ArenaError, explained
from verl_arena.models.settings import ModelSettings

_ATTENTION_LAYERS = {"attention", "full_attention", "sliding_attention"}


def load_shape(model: ModelSettings, key: str) -> Any:
    """The model's transformers config. `key` is the one that named the model."""
    with explained(f"{key}: cannot load a model from {model.path!r}", (OSError, ValueError)):
        return transformers.AutoConfig.from_pretrained(model.path, trust_remote_code=model.trust_remote_code)


def is_multimodal(shape: Any) -> bool:
    return type(shape) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING


def auto_class(shape: Any) -> Any:
    """The one that verl trains the model with. Under another, its layers would have other names than its adapters."""
    return transformers.AutoModelForImageTextToText if is_multimodal(shape) else transformers.AutoModelForCausalLM


def load_model(model: ModelSettings, **options: Any) -> Any:
    kind = auto_class(load_shape(model, "the model"))
    return kind.from_pretrained(model.path, trust_remote_code=model.trust_remote_code, **options)


def needs_eager(shape: Any) -> bool:
    """SDPA would drop soft-capping without a word."""
    kind = _model_class(shape)
    capped = getattr(shape.get_text_config(), "attn_logit_softcapping", None)
    return bool(capped) or (kind is not None and not kind._supports_sdpa)


def has_recurrent_layers(shape: Any) -> bool:
    """Their state would run on from one packed sequence into the next."""
    if layers := _layer_types(shape):
        return bool(layers - _ATTENTION_LAYERS - {"chunked_attention"})
    return getattr(_model_class(shape), "_is_stateful", False)


def why_no_tree(shape: Any) -> str | None:
    """Say why the model cannot run on an attention of ours, which knows only causality and sliding windows.

    A test builds every family that transformers has, and holds each that passes to its own attention.
    """
    kind = _model_class(shape)
    if kind is None:
        return "it uses custom model code"
    if has_recurrent_layers(shape):
        return "a recurrent layer would carry its state into the next sequence"
    if is_multimodal(shape) or shape.sub_configs:
        return "it has several parts, such as a vision tower"
    # transformers' flags say that a family hands positions and windows to the attention, and needs no mask.
    needs_no_mask = kind._supports_attention_backend and kind._supports_flash_attn
    # Encoders, which may attend to later tokens, lack this key.
    is_decoder = hasattr(shape, "num_key_value_heads")
    if not (needs_no_mask and is_decoder) or needs_eager(shape) or _layer_types(shape) - _ATTENTION_LAYERS:
        return f"{shape.model_type}'s attention has rules of its own"
    return None


def longrope_switch(shape: Any) -> int | None:
    """With LongRoPE: the length beyond which transformers encodes every position of a whole pass in another way."""
    rope = getattr(shape.get_text_config(), "rope_parameters", None) or {}
    return rope["original_max_position_embeddings"] if rope.get("rope_type") == "longrope" else None


def mixes_by_attention_alone(shape: Any, longest: int | None) -> bool:
    """Whether sequences of up to this length, or with None of any, can share a pass without touching each other."""
    switch = longrope_switch(shape)
    one_encoding = switch is None or (longest is not None and longest <= switch)
    return one_encoding and not why_no_tree(shape)


def require_cache(shape: Any) -> None:
    kind = _model_class(shape)
    if kind is not None and "past_key_values" not in inspect.signature(kind.forward).parameters:
        raise ArenaError(f"{shape.name_or_path} is of the type {shape.model_type}, which has no attention layers.")


def require_classifier(shape: Any, key: str) -> None:
    """Any other model would get a head of random weights."""
    classes = shape.architectures or ["model of no stated class"]
    if not any(name.endswith("ForSequenceClassification") for name in classes):
        raise ArenaError(
            f"{key}: {shape.name_or_path} is a {classes[0]}, and a reward model is a ...ForSequenceClassification. "
            "For a judge that writes its verdict, use the rubric reward."
        )


def _layer_types(shape: Any) -> set[str]:
    return set(getattr(shape.get_text_config(), "layer_types", None) or ())


def _model_class(shape: Any) -> Any:
    """None for a model that brings its own code."""
    return auto_class(shape)._model_mapping.get(type(shape), None)
