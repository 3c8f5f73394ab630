"""What the models' own configs settle before Ray starts. No weights are loaded."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf, open_dict

from verl_arena.errors import ArenaError, Refusals
from verl_arena.models.families import load_shape, longrope_switch, require_cache, require_classifier
from verl_arena.models.lora import ALL_LINEAR, adapter_of, default_targets, is_usual, skeleton
from verl_arena.models.settings import ModelSettings
from verl_arena.plugins.instance_config import INSTANCES, instance_config
from verl_arena.plugins.launch.attention import precision_of, settle_attention
from verl_arena.plugins.launch.keys.paths import MODEL, ROLLOUT
from verl_arena.plugins.names import SCORING
from verl_arena.plugins.resources import pools_of
from verl_arena.policies.adapters import Adapter
from verl_arena.rollout.reward_model import longest_input
from verl_arena.settings.rewards import REWARD_MODEL_KEY
from verl_arena.settings.run import Settings
from verl_arena.settings.seats import ModelInstance
from verl_arena.utils.notices import notice

_SETTLED = tuple(f"{MODEL}.{key}" for key in ("override_config", "use_remove_padding", "target_modules"))
_LONGEST = f"{ROLLOUT}.max_model_len"


def shape_of(config: DictConfig, key: str) -> Any:
    """The transformers config of the model at `key`."""
    model = OmegaConf.select(config, key)
    return load_shape(ModelSettings(model.path, trust_remote_code=model.trust_remote_code), f"{key}.path")


def settle_models(config: DictConfig, settings: Settings, instances: Sequence[ModelInstance], here: bool) -> list[str]:
    """Check each model, and choose its attention, its adapters' layers and its place. Returns the header's lines."""
    # The critic first: it takes over the policies' settings as they were asked for.
    critic_lines = []
    if config.critic.enable:
        attention = settle_attention(config, "critic.model", shape_of(config, "critic.model"), here)
        critic_lines.append(f"critic      {config.critic.model.path}, {precision_of(config.critic.fsdp)}, {attention}")

    (first, *others) = instances
    if others or (first.model, first.rank) != (settings.model, settings.lora_rank):
        with open_dict(config):
            config[INSTANCES] = {instance.name: _placement(config, instances, instance) for instance in instances}
    lines = []
    for instance in instances:
        own = instance_config(config, instance)
        lines += [_model_line(own, instance, several=own is not config), *_settle(own, settings, instance, here)]
        if own is not config:
            keys = (*_SETTLED, _LONGEST) if instance.is_scorer else _SETTLED
            with open_dict(config):
                config[INSTANCES][instance.name].update({key: OmegaConf.select(own, key) for key in keys})
    return lines + critic_lines


def lora_options(config: DictConfig, rank: int) -> dict[str, Any]:
    """The arguments of peft's `LoraConfig`."""
    model: Any = OmegaConf.to_container(config.actor_rollout_ref.model, resolve=True)
    return {"r": rank, **{key: model[key] for key in ("lora_alpha", "target_modules", "exclude_modules")}}


def _settle(config: DictConfig, settings: Settings, instance: ModelInstance, here: bool) -> list[str]:
    shape = load_shape(instance.model, instance.key)
    if instance.is_scorer:
        _settle_scorer(config, settings, instance, shape)
        return []
    require_cache(shape)
    _check_length(config, settings, instance, shape)
    for folder in instance.frozen_adapters.values():
        _check_frozen_adapter(folder, instance, shape)
    if not instance.ranks:
        return []
    if not hasattr(shape.get_text_config(), "num_key_value_heads"):
        raise ArenaError(
            f"{instance.key}: verl cannot train a {shape.model_type} model. You can use it for a frozen role."
        )
    if instance.rank:
        _settle_adapters(config, settings, instance, shape)
    attention = settle_attention(config, MODEL, shape, here)
    ranks = config.trainer.nnodes * config.trainer.n_gpus_per_node
    precision = precision_of(config.actor_rollout_ref.actor.fsdp_config)
    lines = [f"training    {precision} on {ranks} rank{'s' * (ranks > 1)}, {attention}"]
    if instance.rank and config.actor_rollout_ref.model.target_modules != ALL_LINEAR:
        lines.append(f"adapters    on {_listed(config.actor_rollout_ref.model.target_modules)}")
    return lines


def _settle_scorer(config: DictConfig, settings: Settings, instance: ModelInstance, shape: Any) -> None:
    require_classifier(shape, instance.key)
    reads, longest = longest_input(settings, shape), settings.max_prompt_tokens + settings.sampling.max_tokens
    if reads < longest:
        raise ArenaError(
            f"data.max_prompt_length and data.max_response_length add up to {longest}, and the reward model reads "
            f"{reads} tokens. Lower those, or raise {REWARD_MODEL_KEY}.rollout.max_model_len if that is what limits it."
        )
    config.actor_rollout_ref.rollout.max_model_len = reads
    config.actor_rollout_ref.model.override_config = {}


def _settle_adapters(config: DictConfig, settings: Settings, instance: ModelInstance, shape: Any) -> None:
    model = config.actor_rollout_ref.model
    if model.target_modules == ALL_LINEAR:
        model.target_modules = default_targets(shape, model.trust_remote_code)
    starts = {name: folder for name in instance.ranks if (folder := settings.policies[name].adapter)}
    if starts or not is_usual(shape) or model.target_modules != ALL_LINEAR:
        fitting = Adapter(*adapter_of(shape, lora_options(config, instance.rank), model.trust_remote_code))
        for name, folder in starts.items():
            Adapter.load(Path(folder)).require_shape_of(fitting.at_rank(instance.ranks[name]), folder)


def _check_frozen_adapter(folder: str, instance: ModelInstance, shape: Any) -> None:
    """It may have any rank and any layers, since it never enters the trainer."""
    adapter, path = Adapter.load(Path(folder)), instance.model.path
    trained_on = adapter.config.get("base_model_name_or_path")
    layers = dict(skeleton(shape, instance.model.trust_remote_code).named_modules())
    for name, (a, b) in adapter.factors().items():
        if [getattr(layers.get(name), side, None) for side in ("in_features", "out_features")] != [a.shape[1], len(b)]:
            raise ArenaError(
                f"{folder} does not fit {path}, at the layer {name}. "
                f"Name its own base, {trained_on or 'whichever that is'}, as the role's `model`."
            )
    if trained_on and trained_on != path:
        notice(f"{folder} was trained on {trained_on}, and is put on {path}. The role's `model` can name another.")


def _check_length(config: DictConfig, settings: Settings, instance: ModelInstance, shape: Any) -> None:
    longest = settings.max_prompt_tokens + settings.sampling.max_tokens
    lengths = f"data.max_prompt_length and data.max_response_length add up to {longest}"
    positions = config.actor_rollout_ref.model.override_config.get("max_position_embeddings")
    positions = positions or getattr(shape.get_text_config(), "max_position_embeddings", longest)
    if longest > positions:
        raise ArenaError(f"{lengths}, over the model's {positions} positions ({instance.model.path}).")
    switch = longrope_switch(shape)
    if instance.ranks and switch and max(longest, config.actor_rollout_ref.rollout.max_model_len or 0) > switch:
        raise ArenaError(
            f"{lengths}. They and {ROLLOUT}.max_model_len must stay within {switch} to train {instance.model.path}: "
            "beyond that its LongRoPE changes every position in a pass, so the trainer would not have the sampler's "
            "probabilities."
        )


def check_together(config: DictConfig, settings: Settings, instances: Sequence[ModelInstance]) -> None:
    """Refuse models that cannot share the run's critic, GPUs or samplers."""
    with Refusals() as refusals:
        for fault in _faults(config, settings, instances):
            refusals.add(fault)


def _faults(config: DictConfig, settings: Settings, instances: Sequence[ModelInstance]) -> Iterator[str]:
    trained = [instance for instance in instances if instance.ranks]
    if config.critic.enable and (len(trained) > 1 or trained[0].model != settings.model):
        yield f"A critic reads one model's tokens, so the policies must share one copy of {MODEL}.path."
    if instances[0].gpus:
        yield (
            "Every trained model has `gpus` of its own. Leave at least one on the run's shared GPUs "
            "(trainer.n_gpus_per_node)."
        )
    if all(instance.model != settings.model for instance in instances):
        for key in (f"{MODEL}.tokenizer_path", f"{MODEL}.custom_chat_template", "arena.reasoning_markers"):
            if OmegaConf.select(config, key):
                yield f"{key} is for {MODEL}.path, but every role uses another model."
    rollout = config.actor_rollout_ref.rollout
    each = rollout.tensor_model_parallel_size * rollout.data_parallel_size
    for pool in (pool for pool in pools_of(config, instances) if pool.sampled):
        # verl would round the number of samplers down, even to none.
        if each < 1 or pool.gpus % each:
            yield (
                f"A sampler takes {each} GPUs ({ROLLOUT}.tensor_model_parallel_size x data_parallel_size), which must "
                f"divide the number of GPUs for {pool.name}, {pool.gpus}."
            )
        if settings.arena.off_policy_steps and pool.trained and "vllm" in rollout.name and rollout.free_cache_engine:
            yield (
                "With arena.off_policy_steps=1, vLLM cannot sleep through the update. Give the samplers GPUs of their "
                f"own with {ROLLOUT}.nnodes and .n_gpus_per_node. Or, if they fit in memory during training, set "
                f"{ROLLOUT}.free_cache_engine=false."
            )


def _placement(config: DictConfig, instances: Sequence[ModelInstance], instance: ModelInstance) -> dict[str, Any]:
    """Samplers that share a device share its memory evenly."""
    (pool,) = [pool for pool in pools_of(config, instances) if instance in pool.sampled]
    sharing = len(instances if config.trainer.device == "cpu" else pool.sampled)
    keys = {
        f"{ROLLOUT}.gpu_memory_utilization": config.actor_rollout_ref.rollout.gpu_memory_utilization / sharing,
        f"{ROLLOUT}.n_gpus_per_node": pool.gpus_a_node,
    }
    own = {"trainer.nnodes": instance.nodes, "trainer.n_gpus_per_node": instance.gpus}
    return keys | (own if instance.gpus else {})


def _model_line(config: DictConfig, instance: ModelInstance, several: bool) -> str:
    if instance.rank:
        ranks = ", ".join(f"{rank} for {name}" for name, rank in instance.ranks.items())
        held = f"LoRA rank {ranks if several else instance.rank}"
    elif instance.ranks:
        held = f"full fine-tuning for {instance.name}"
    elif instance.is_scorer:
        held = instance.name
    else:
        held = f"a snapshot of {instance.snapshots_of}" if instance.snapshots_of else "frozen"
    rollout = config.actor_rollout_ref.rollout
    line = f"model       {instance.model.path}, {held}, {rollout.name.removesuffix(SCORING)} sampler"
    if instance.gpus:
        return f"{line}, on {instance.nodes * instance.gpus} dedicated GPUs"
    return line + (f" on {rollout.nnodes * rollout.n_gpus_per_node} dedicated rollout GPUs" if rollout.nnodes else "")


def _listed(targets: Any) -> str:
    return targets if isinstance(targets, str) else ", ".join(targets)
