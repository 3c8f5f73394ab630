"""Keys that verl has moved under `reward`. Its config still has the old ones, and many scripts set them."""

from omegaconf import DictConfig, OmegaConf

from verl_arena.errors import ArenaError
from verl_arena.hydra_config.overrides import given_keys
from verl_arena.hydra_config.plain import flatten

MOVED = {
    "custom_reward_function": "reward.custom_reward_function",
    "sandbox_fusion": "reward.sandbox_fusion",
    "reward_model.reward_manager": "reward.reward_manager.name",
    "reward_model.reward_loop_source": "reward.reward_manager.source",
    "reward_model.reward_kwargs": "reward.reward_kwargs",
    "reward_model.overlong_buffer": "reward.reward_kwargs.overlong_buffer_cfg",
    "reward_model.model.path": "reward.reward_model.model_path",
    **{
        f"reward_model.{name}": f"reward.reward_model.{name}"
        for name in ("enable", "enable_resource_pool", "n_gpus_per_node", "nnodes", "rollout")
    },
}
"""The new place of each key or section."""


def follow_moved_keys(config: DictConfig) -> None:
    """Move each value that is set to its new key, as it was written."""
    sections = dict.fromkeys(old.partition(".")[0] for old in MOVED)
    written = flatten({name: OmegaConf.to_container(config[name]) for name in sections if name in config})
    for key, value in written.items():
        old = next((old for old in MOVED if f"{key}.".startswith(f"{old}.")), None)
        if old is None or value is None:
            continue
        new = MOVED[old] + key.removeprefix(old)
        if new in given_keys(config) and OmegaConf.select(config, new) != OmegaConf.select(config, key):
            raise ArenaError(f"{key} is the old name of {new}, and the two are set to different values. Keep one.")
        OmegaConf.update(config, new, value, force_add=True)
        OmegaConf.update(config, key, None)
