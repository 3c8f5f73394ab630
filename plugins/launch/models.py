"""What the models' own configs settle before Ray starts. No weights are loaded."""

from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf
from transformers import AutoConfig

from verl_arena.errors import ArenaError
from verl_arena.plugins.launch.attention import precision_of, settle_attention
from verl_arena.plugins.launch.keys.paths import MODEL
from verl_arena.policies.adapters import Adapter
from verl_arena.settings import Settings


def shape_of(config: DictConfig, key: str) -> Any:
    """The transformers config of the model at `key`."""
    model = OmegaConf.select(config, key)
    try:
        return AutoConfig.from_pretrained(model.path, trust_remote_code=model.trust_remote_code)
    except (OSError, ValueError) as error:
        raise ArenaError(f"{key}.path: cannot load a model from {model.path!r}: {error}") from None


def check_model(config: DictConfig, settings: Settings, shape: Any) -> None:
    for policy in settings.policies.values():
        if policy.adapter:
            Adapter.load(Path(policy.adapter))
    longest = settings.max_prompt_tokens + settings.sampling.max_tokens
    positions = config.actor_rollout_ref.model.override_config.get("max_position_embeddings")
    positions = positions or getattr(shape.get_text_config(), "max_position_embeddings", longest)
    if longest > positions:
        raise ArenaError(
            f"data.max_prompt_length and data.max_response_length add up to {longest}, over the model's "
            f"{positions} positions."
        )


def settle_compute(config: DictConfig, shape: Any, here: bool) -> list[str]:
    """Choose each trained model's attention. Returns the header's lines about it."""
    lines = []
    # The critic first: it takes over the policies' settings as they were asked for.
    if config.critic.enable:
        attention = settle_attention(config, "critic.model", shape_of(config, "critic.model"), here)
        lines.append(f"critic      {config.critic.model.path}, {precision_of(config.critic.fsdp)}, {attention}")
    attention = settle_attention(config, MODEL, shape, here)
    ranks = config.trainer.nnodes * config.trainer.n_gpus_per_node
    precision = precision_of(config.actor_rollout_ref.actor.fsdp_config)
    return [f"training    {precision} on {ranks} rank{'s' * (ranks > 1)}, {attention}", *lines]
