"""Giving Ray's processes the variables that the config has sealed. verl prints all that it passes to `ray.init`."""

import json
import os
from collections.abc import Mapping

from omegaconf import DictConfig, OmegaConf, open_dict
from ray._private.runtime_env.constants import RAY_JOB_CONFIG_JSON_ENV_VAR

from verl_arena.hydra_config.environment import RAY_VARIABLES, is_sealed, revealed, variables_from_command_line


def take_sealed_variables(config: DictConfig, on_cluster: bool) -> dict[str, str]:
    """Move the sealed entries out of `runtime_env.env_vars`, and return the environment to call `ray.init` in."""
    entries = OmegaConf.select(config, RAY_VARIABLES)
    sealed = {name: value for name, value in entries.items() if is_sealed(value)}
    variables = revealed(sealed, RAY_VARIABLES)
    with open_dict(entries):
        for name in sealed:
            del entries[name]
    for_nodes = {**variables, **variables_from_command_line()}
    # A Ray of the run's own inherits this process's environment.
    return {**variables, **_for_job(for_nodes)} if on_cluster and for_nodes else variables


def _for_job(variables: Mapping[str, str]) -> dict[str, str]:
    """Use the channel of `ray job submit`, which `ray.init` merges with its own arguments."""
    job = json.loads(os.environ.get(RAY_JOB_CONFIG_JSON_ENV_VAR, "{}"))
    job.setdefault("runtime_env", {}).setdefault("env_vars", {}).update(variables)
    # verl passes on a few variables itself, and Ray would refuse a name that comes twice, even with one value.
    return {RAY_JOB_CONFIG_JSON_ENV_VAR: json.dumps(job), "RAY_OVERRIDE_JOB_RUNTIME_ENV": "1"}
