"""What the models' own configs settle before Ray starts. No weights are loaded."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf, open_dict

from verl_arena.errors import ArenaError
from verl_arena.models.families import load_shape, longrope_switch, require_cache
from verl_arena.models.lora import ALL_LINEAR, adapter_of, default_targets, is_usual
from verl_arena.models.settings import ModelSettings
from verl_arena.plugins.host_config import HOSTS, host_config
from verl_arena.plugins.launch.attention import precision_of, settle_attention
from verl_arena.plugins.launch.keys.paths import MODEL, ROLLOUT
from verl_arena.plugins.resources import pools_of
from verl_arena.policies.adapters import Adapter
from verl_arena.settings.hosts import Host
from verl_arena.settings.run import Settings

_SETTLED = tuple(f"{MODEL}.{key}" for key in ("override_config", "use_remove_padding", "target_modules"))


def shape_of(config: DictConfig, key: str) -> Any:
    """The transformers config of the model at `key`."""
    model = OmegaConf.select(config, key)
    return load_shape(ModelSettings(model.path, trust_remote_code=model.trust_remote_code), f"{key}.path")


def settle_models(config: DictConfig, settings: Settings, hosts: Sequence[Host], here: bool) -> list[str]:
    """Check each model, and choose its attention, its adapters' layers and its place. Returns the header's lines."""
    _check_together(config, settings, hosts)
    # The critic first: it takes over the policies' settings as they were asked for.
    critic_lines = []
    if config.critic.enable:
        attention = settle_attention(config, "critic.model", shape_of(config, "critic.model"), here)
        critic_lines.append(f"critic      {config.critic.model.path}, {precision_of(config.critic.fsdp)}, {attention}")

    (first, *others) = hosts
    if others or (first.model, first.rank) != (settings.model, settings.lora_rank):
        with open_dict(config):
            config[HOSTS] = {host.name: _placement(config, hosts, host) for host in hosts}
    lines = []
    for host in hosts:
        own = host_config(config, host)
        lines += [_model_line(own, host, several=own is not config), *_settle(own, settings, host, here)]
        if own is not config:
            with open_dict(config):
                config[HOSTS][host.name].update({key: OmegaConf.select(own, key) for key in _SETTLED})
    return lines + critic_lines


def lora_options(config: DictConfig, rank: int) -> dict[str, Any]:
    """The arguments of peft's `LoraConfig`."""
    model: Any = OmegaConf.to_container(config.actor_rollout_ref.model, resolve=True)
    return {"r": rank, **{key: model[key] for key in ("lora_alpha", "target_modules", "exclude_modules")}}


def _settle(config: DictConfig, settings: Settings, host: Host, here: bool) -> list[str]:
    shape = load_shape(host.model, host.key)
    require_cache(shape)
    _check_length(config, settings, host, shape)
    if not host.ranks:
        return []
    if not hasattr(shape.get_text_config(), "num_key_value_heads"):
        raise ArenaError(f"{host.key}: verl trains no {shape.model_type} model. It can fill a frozen role.")
    if host.rank:
        _settle_adapters(config, settings, host, shape)
    attention = settle_attention(config, MODEL, shape, here)
    ranks = config.trainer.nnodes * config.trainer.n_gpus_per_node
    precision = precision_of(config.actor_rollout_ref.actor.fsdp_config)
    lines = [f"training    {precision} on {ranks} rank{'s' * (ranks > 1)}, {attention}"]
    if host.rank and config.actor_rollout_ref.model.target_modules != ALL_LINEAR:
        lines.append(f"adapters    on {_listed(config.actor_rollout_ref.model.target_modules)}")
    return lines


def _settle_adapters(config: DictConfig, settings: Settings, host: Host, shape: Any) -> None:
    model = config.actor_rollout_ref.model
    if model.target_modules == ALL_LINEAR:
        model.target_modules = default_targets(shape, model.trust_remote_code)
    starts = {name: folder for name in host.ranks if (folder := settings.policies[name].adapter)}
    if starts or not is_usual(shape) or model.target_modules != ALL_LINEAR:
        fitting = Adapter(*adapter_of(shape, lora_options(config, host.rank), model.trust_remote_code))
        for name, folder in starts.items():
            Adapter.load(Path(folder)).require_shape_of(fitting.at_rank(host.ranks[name]), folder)


def _check_length(config: DictConfig, settings: Settings, host: Host, shape: Any) -> None:
    longest = settings.max_prompt_tokens + settings.sampling.max_tokens
    lengths = f"data.max_prompt_length and data.max_response_length add up to {longest}"
    positions = config.actor_rollout_ref.model.override_config.get("max_position_embeddings")
    positions = positions or getattr(shape.get_text_config(), "max_position_embeddings", longest)
    if longest > positions:
        raise ArenaError(f"{lengths}, over the model's {positions} positions ({host.model.path}).")
    switch = longrope_switch(shape)
    if host.ranks and switch and max(longest, config.actor_rollout_ref.rollout.max_model_len or 0) > switch:
        raise ArenaError(
            f"{lengths}. They and {ROLLOUT}.max_model_len must stay within {switch} to train {host.model.path}: beyond "
            "that its LongRoPE changes every position in a pass, so the trainer would not have the sampler's odds."
        )


def _check_together(config: DictConfig, settings: Settings, hosts: Sequence[Host]) -> None:
    trained = [host for host in hosts if host.ranks]
    if config.critic.enable and (len(trained) > 1 or trained[0].model != settings.model):
        raise ArenaError(f"A critic reads one model's tokens, so the policies must share one copy of {MODEL}.path.")
    if hosts[0].gpus:
        raise ArenaError("Every trained model has `gpus` of its own. Leave one on the run's, trainer.n_gpus_per_node.")
    if all(host.model != settings.model for host in hosts):
        for key in (f"{MODEL}.tokenizer_path", f"{MODEL}.custom_chat_template", "arena.reasoning_markers"):
            if OmegaConf.select(config, key):
                raise ArenaError(f"{key} is for {MODEL}.path, and every seat has another model.")
    rollout = config.actor_rollout_ref.rollout
    each = rollout.tensor_model_parallel_size * rollout.data_parallel_size
    for pool in (pool for pool in pools_of(config, hosts) if pool.sampled):
        # verl would round the number of samplers down, even to none.
        if each < 1 or pool.gpus % each:
            raise ArenaError(
                f"A sampler takes {each} GPUs ({ROLLOUT}.tensor_model_parallel_size x data_parallel_size), "
                f"which must divide {pool.owner} {pool.gpus}."
            )
        if settings.arena.off_policy_steps and pool.trained and "vllm" in rollout.name and rollout.free_cache_engine:
            raise ArenaError(
                "With arena.off_policy_steps=1, vLLM cannot sleep through the update. Give the samplers GPUs of their "
                f"own with {ROLLOUT}.nnodes and .n_gpus_per_node. Or, where they fit beside the training, set "
                f"{ROLLOUT}.free_cache_engine=false."
            )


def _placement(config: DictConfig, hosts: Sequence[Host], host: Host) -> dict[str, Any]:
    """Samplers that share a device share its memory evenly."""
    (pool,) = [pool for pool in pools_of(config, hosts) if host in pool.sampled]
    sharing = len(hosts if config.trainer.device == "cpu" else pool.sampled)
    keys = {
        f"{ROLLOUT}.gpu_memory_utilization": config.actor_rollout_ref.rollout.gpu_memory_utilization / sharing,
        f"{ROLLOUT}.n_gpus_per_node": pool.gpus_a_node,
    }
    return keys | ({"trainer.nnodes": 1, "trainer.n_gpus_per_node": host.gpus} if host.gpus else {})


def _model_line(config: DictConfig, host: Host, several: bool) -> str:
    if host.rank:
        ranks = ", ".join(f"{rank} for {name}" for name, rank in host.ranks.items())
        held = f"LoRA rank {ranks if several else host.rank}"
    elif host.ranks:
        held = f"all weights for {host.name}"
    else:
        held = f"a snapshot of {host.name[:-1]}" if host.is_replaceable else "frozen"
    rollout = config.actor_rollout_ref.rollout
    line = f"model       {host.model.path}, {held}, {rollout.name} sampler"
    if host.gpus:
        return f"{line}, on {host.gpus} GPUs of its own"
    return line + (f" on {rollout.nnodes * rollout.n_gpus_per_node} GPUs that do not train" if rollout.nnodes else "")


def _listed(targets: Any) -> str:
    return targets if isinstance(targets, str) else ", ".join(targets)
