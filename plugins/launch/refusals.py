"""Configs that cannot work, by our rules or by verl's. Each is refused by name before Ray starts."""

import contextlib
import io
import itertools
from collections.abc import Collection, Iterator

from hydra.errors import InstantiationException
from omegaconf import DictConfig, OmegaConf
from verl.trainer.ppo.core_algos import ADV_ESTIMATOR_REGISTRY
from verl.trainer.ppo.utils import need_critic, need_reference_policy
from verl.utils.config import omega_conf_to_dataclass, validate_config

from verl_arena.errors import ArenaError, Refusals
from verl_arena.hydra_config.settings import filter_groups_of
from verl_arena.plugins import advantages
from verl_arena.plugins.launch.keys import refuse_keys
from verl_arena.plugins.launch.keys.paths import ACTOR, MODEL, ROLLOUT
from verl_arena.plugins.launch.keys.refused import ESTIMATORS
from verl_arena.settings.arena import MOVING_BASELINE, PASS_THROUGH
from verl_arena.settings.run import Settings
from verl_arena.settings.schedule import SCHEDULES
from verl_arena.utils.validation import Count, NonNegative, Positive, parse, require_known

_RUNS_ESTIMATOR = "algorithm.adv_estimator"
_KL_TYPES = tuple(name + plus for name in ("kl", "k1", "abs", "mse", "k2", "low_var_kl", "k3") for plus in ("", "+"))
"""Those of verl's `kl_penalty`, which would fail only in the first update."""
POSITIVE = (
    "data.train_batch_size",
    "trainer.nnodes",
    "trainer.n_gpus_per_node",
    "trainer.total_epochs",
    "arena.max_idle_steps",
    f"{ACTOR}.ppo_mini_batch_size",
    f"{ACTOR}.ppo_epochs",
    f"{ROLLOUT}.n",
    f"{ROLLOUT}.val_kwargs.n",
    f"{ROLLOUT}.agent.num_workers",
)


def refuse_verls_keys(config: DictConfig) -> None:
    """Make the checks that need none of our own keys."""
    with Refusals() as refusals:
        for check in (refuse_keys, filter_groups_of, _check_own_nodes):
            with refusals.noted():
                check(config)
        for fault in itertools.chain(_sampling_faults(config), _size_faults(config)):
            refusals.add(fault)


def refuse_unsupported(config: DictConfig, settings: Settings) -> None:
    """Make the checks of the roles and the policies, once the user's estimators are registered."""
    actor = config.actor_rollout_ref.actor
    with Refusals() as refusals:
        for key, name in _estimators(config, settings).items():
            with refusals.noted():
                _check_estimator(config, settings, key, name)
        names: dict[str, tuple[str, Collection[str]]] = {
            f"{ACTOR}.optim.lr_scheduler_type": (actor.optim.lr_scheduler_type, SCHEDULES),
            f"{ACTOR}.kl_loss_type": (actor.kl_loss_type, _KL_TYPES),
        }
        for name, policy in settings.policies.items():
            if policy.schedule:
                names[f"arena.policies.{name}.schedule"] = (policy.schedule, SCHEDULES)
            if policy.actor.kl_loss_type:
                names[f"arena.policies.{name}.actor.kl_loss_type"] = (policy.actor.kl_loss_type, _KL_TYPES)
        for key, (given, known) in names.items():
            with refusals.noted():
                require_known([str(given)], known, key)
        if not settings.policies:
            refusals.add("Every role in arena.roles is frozen, so there is nothing to train.")
        temperatures = {settings.sampling_for(role, training=True).temperature for role in settings.roles}
        if config.actor_rollout_ref.model.use_fused_kernels and len(temperatures) > 1:
            refusals.add(f"{MODEL}.use_fused_kernels=true needs one temperature for all roles.")
        standardises = not set(_estimators(config, settings).values()).isdisjoint(advantages.STANDARDISING)
        if settings.arena.credit.get("std_floor") and not (standardises and config.algorithm.norm_adv_by_std_in_grpo):
            refusals.add(
                "arena.credit.std_floor is added to a group's standard deviation, but this run does not divide "
                "advantages by it."
            )
        correction = config.algorithm.rollout_correction or {}
        if settings.arena.off_policy_steps and not correction.get("rollout_is"):
            key = "algorithm.rollout_correction.rollout_is_threshold"
            parse(Positive, correction.get("rollout_is_threshold", 1), key)


def refuse_as_verl_would(config: DictConfig) -> None:
    """verl's own checks of the completed config, some of which it would make only in a worker."""
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            validate_config(config, need_reference_policy(config), need_critic(config))
        omega_conf_to_dataclass(config.actor_rollout_ref.rollout)
    except (AssertionError, ValueError, InstantiationException) as error:
        raise ArenaError(f"verl rejects this config: {error}") from None


def _size_faults(config: DictConfig) -> Iterator[str]:
    values = {key: OmegaConf.select(config, key) for key in POSITIVE}
    wrong = [key for key, value in values.items() if not isinstance(value, int) or value < 1]
    # Without a GPU, `check_hardware` has said what to do.
    if config.trainer.device != "cpu" and config.trainer.n_gpus_per_node == 0:
        wrong.remove("trainer.n_gpus_per_node")
    yield from (f"{key} must be a whole number above 0, not {values[key]}." for key in wrong)
    batch, mini_batch = values["data.train_batch_size"], values[f"{ACTOR}.ppo_mini_batch_size"]
    if batch % mini_batch:
        yield f"data.train_batch_size={batch} must be a multiple of {ACTOR}.ppo_mini_batch_size={mini_batch}."
    if filter_groups_of(config) and values[f"{ROLLOUT}.n"] < 2:
        yield f"algorithm.filter_groups compares a problem's answers: set {ROLLOUT}.n to 2 or more."


def _sampling_faults(config: DictConfig) -> Iterator[str]:
    rollout = config.actor_rollout_ref.rollout
    if "dummy" in rollout.load_format:
        yield f"{ROLLOUT}.load_format={rollout.load_format} is not supported: a sampler loads its own base. Remove it."
    if not 0 < rollout.gpu_memory_utilization <= 1:
        yield f"{ROLLOUT}.gpu_memory_utilization must be in (0, 1], not {rollout.gpu_memory_utilization}."
    for key in ("tensor_model_parallel_size", "data_parallel_size", "expert_parallel_size"):
        if "embedded" in rollout.name and rollout[key] != 1:
            yield f"{ROLLOUT}.{key}={rollout[key]} needs {ROLLOUT}.name=vllm."


def _check_own_nodes(config: DictConfig) -> None:
    rollout = config.actor_rollout_ref.rollout
    if not rollout.nnodes and rollout.n_gpus_per_node != config.trainer.n_gpus_per_node:
        raise ArenaError(f"{ROLLOUT}.n_gpus_per_node gives the samplers GPUs of their own only with {ROLLOUT}.nnodes.")
    if parse(NonNegative, rollout.nnodes, f"{ROLLOUT}.nnodes"):
        parse(Count, rollout.n_gpus_per_node, f"{ROLLOUT}.n_gpus_per_node")


def _estimators(config: DictConfig, settings: Settings) -> dict[str, str]:
    """Return the run's and each role's own, by key."""
    own = {f"arena.roles.{name}.advantage": role.advantage for name, role in settings.roles.items() if role.advantage}
    return {_RUNS_ESTIMATOR: config.algorithm.adv_estimator, **own}


def _check_estimator(config: DictConfig, settings: Settings, key: str, name: str) -> None:
    is_a_roles = key != _RUNS_ESTIMATOR
    if is_a_roles and (config.critic.enable or name == "gae"):
        raise ArenaError(
            f"{key}={name}: the critic learns from all roles' returns, so with gae no role has an estimator of its "
            f"own. Set only {_RUNS_ESTIMATOR} to gae, or set that to another, such as grpo."
        )
    if name == "gae" and not config.critic.enable:
        raise ArenaError(f"{key}=gae needs the critic, and critic.enable is off.")
    if name in ESTIMATORS:
        raise ArenaError(f"{key}={name} is not supported: it needs {ESTIMATORS[name]}. Use grpo or rloo.")
    known = [*([PASS_THROUGH, MOVING_BASELINE] if is_a_roles else []), *ADV_ESTIMATOR_REGISTRY]
    require_known([name], known, key, "For one of your own, list its file in arena.imports.")
    is_used = is_a_roles or not all(settings.roles[role].advantage for role in settings.learning_roles)
    if (
        is_used
        and not settings.only_distils
        and name in advantages.GROUP_RELATIVE
        and config.actor_rollout_ref.rollout.n < 2
    ):
        raise ArenaError(f"{key}={name} compares a problem's answers: set {ROLLOUT}.n to 2 or more.")
