"""Which model a run uses, and its tokenizer."""

from dataclasses import dataclass, field
from typing import Any

from verl_arena.errors import explained


@dataclass(frozen=True)
class ModelSettings:
    path: str
    tokenizer_path: str | None = None
    trust_remote_code: bool = False
    chat_template: str | None = None
    chat_template_kwargs: dict[str, Any] = field(default_factory=dict)


def load_tokenizer(model: ModelSettings, key: str = "actor_rollout_ref.model.path") -> Any:
    from transformers import AutoTokenizer

    path = model.tokenizer_path or model.path
    with explained(f"{key}: cannot load a tokenizer from {path!r}", (OSError, ValueError)):
        tokenizer = AutoTokenizer.from_pretrained(path, trust_remote_code=model.trust_remote_code)
    if model.chat_template:
        tokenizer.chat_template = model.chat_template
    return tokenizer
