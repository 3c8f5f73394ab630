"""A run's config as verl is to see it for one of several models."""

from omegaconf import DictConfig, OmegaConf

from verl_arena.settings.hosts import Host, all_hosts
from verl_arena.settings.run import Settings

HOSTS = "hosts"
"""The section in which the driver leaves what it has settled for each. A run with the one usual host has none."""


def hosts_in(config: DictConfig, settings: Settings) -> list[Host]:
    """Of a completed config."""
    hosts = all_hosts(settings)
    if HOSTS in config:
        return [hosts[name] for name in config[HOSTS]]
    return [host for host in hosts.values() if host.ranks]


def host_config(config: DictConfig, host: Host) -> DictConfig:
    if HOSTS not in config:
        return config
    own = config.copy()
    model = own.actor_rollout_ref.model
    if host.model.path != model.path:
        model.path = host.model.path
        model.hf_config_path = model.tokenizer_path = model.custom_chat_template = None
    model.lora_rank = host.rank
    for key, value in config[HOSTS][host.name].items():
        OmegaConf.update(own, key, value, merge=False, force_add=True)
    return own
