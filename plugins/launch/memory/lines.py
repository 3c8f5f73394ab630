"""A pool's plan in words: the header's lines, and the refusal of what cannot fit."""

from collections.abc import Mapping

from verl_arena.errors import ArenaError
from verl_arena.plugins.launch.keys.paths import ACTOR, MODEL, ROLLOUT
from verl_arena.plugins.launch.memory.footprints import GIB, Training
from verl_arena.plugins.launch.memory.plan import PoolPlan

_INDENT = " " * 12
_OFFLOAD = f"{ACTOR}.fsdp_config.param_offload=true and .optimizer_offload=true"
_MORE_GPUS = "more GPUs (trainer.n_gpus_per_node, trainer.nnodes)"


def lines_of(plan: PoolPlan, named: bool) -> list[str]:
    """`named`: the run has other pools too."""
    each = "GPU" if plan.on_gpu else "rank, without Python and Ray"
    size = f" of {_gib(plan.card)}" if plan.card else ""
    lines = [f"memory      estimated for each {each}{size}" + (f", for {plan.pool.name}" if named else "")]
    for name, training in plan.trained.items():
        whose = f" {name}" if len(plan.trained) > 1 else ""
        parts = _while_training(plan, training)
        lines.append(f"{_INDENT}training{whose} {_gib(sum(parts.values()))}: {_listed(parts)}")
    for footprint in plan.sampled:
        name = footprint.instance.name
        whose = f" {name}" if len(plan.sampled) > 1 else ""
        share = f" in {plan.shares[name]:.0%} of the GPU" if plan.card else ""
        weights, answer = footprint.sampler_weights(plan.ways), footprint.an_answer(plan.ways)
        lines.append(
            f"{_INDENT}sampling{whose}{share}: weights {_gib(weights)}, KV cache per full-length sequence "
            f"{_gib(answer)}"
        )
    if plan.sampled and plan.card:
        servers = plan.pool.gpus // plan.ways
        lines.append(
            f"{_INDENT}{int(plan.answers):,} sequences of {plan.sampled[0].longest:,} tokens fit in a rollout server "
            f"at once. Each model has {servers} server{'s' * (servers > 1)}, with {plan.ways} "
            f"GPU{'s' * (plan.ways > 1)} per server"
        )
    if plan.host_parts:
        lines.append(f"{_INDENT}CPU memory {_gib(sum(plan.host_parts.values()))} per node: {_listed(plan.host_parts)}")
    if plan.on_gpu and not plan.card:
        lines.append(
            f"{_INDENT}The GPU memory size is unknown on this machine. Set arena.gpu_memory=GIB to plan for it"
        )
    return lines


def require_fit(plan: PoolPlan) -> None:
    """Refuse a pool that is too small, and name the keys that would help."""
    if plan.card is None:
        return
    start = f"{plan.pool.name.capitalize()} does not fit GPUs of {_gib(plan.card)}:"
    sampler_needs = plan.fixed + plan.an_answer
    if plan.samplers_sleep or not plan.sampled:
        _require_training_fit(plan, plan.card, start)
    if plan.answers < 1 and plan.asked_share:
        raise ArenaError(
            f"{start} {ROLLOUT}.gpu_memory_utilization={plan.asked_share} gives the samplers "
            f"{_gib(plan.asked_share * plan.card)}, and they need {_gib(sampler_needs)} for one full-length sequence. "
            "Set it to null to have it chosen automatically."
        )
    others = plan.idle + (0 if plan.samplers_sleep else plan.update)
    if plan.answers < 1:
        raise ArenaError(
            f"{start} the samplers need {_gib(sampler_needs)} for one full-length sequence, in addition to the "
            f"{_gib(others)} that training keeps. Set {_OFFLOAD}, lower data.max_response_length, or use "
            f"{_MORE_GPUS}. {ROLLOUT}.nnodes gives the samplers dedicated GPUs."
        )
    if plan.asked_share and plan.sampled and others + plan.asked_share * plan.card > plan.card:
        raise ArenaError(
            f"{start} {ROLLOUT}.gpu_memory_utilization={plan.asked_share} gives the samplers "
            f"{_gib(plan.asked_share * plan.card)}, in addition to the {_gib(others)} that training keeps. Set it to "
            f"null to have it chosen automatically, or set {_OFFLOAD}."
        )
    if plan.host_limit and not plan.fits_host:
        raise ArenaError(
            f"{plan.pool.name.capitalize()} does not fit this machine's {_gib(plan.host_limit)} of memory: "
            f"{_listed(plan.host_parts)}. Offload less ({ACTOR}.fsdp_config), train adapters ({MODEL}.lora_rank), "
            "or use more nodes (trainer.nnodes)."
        )


def _require_training_fit(plan: PoolPlan, card: float, start: str) -> None:
    if plan.training_peak <= card:
        return
    largest = max(plan.trained.values(), key=lambda training: training.peak - training.idle)
    parts = _while_training(plan, largest)
    others_stay = any(training.idle for training in plan.trained.values() if training is not largest)
    several = f"set {_OFFLOAD}, " if others_stay else ""
    raise ArenaError(
        f"{start} an update takes {_gib(plan.training_peak)} ({_listed(parts)}). Lower "
        f"{ACTOR}.ppo_max_token_len_per_gpu, {several}set {ACTOR}.fsdp_config.offload_policy=true, or use {_MORE_GPUS}."
    )


def _while_training(plan: PoolPlan, training: Training) -> dict[str, float]:
    """Return all that is on a GPU at the peak of this model's update."""
    return training.parts | {"other": plan.training_peak - plan.update - training.idle}


def _listed(parts: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {_gib(amount)}" for name, amount in parts.items() if amount >= 0.005 * GIB)


def _gib(amount: float) -> str:
    return f"{amount / GIB:,.2f} GiB" if amount < 10 * GIB else f"{amount / GIB:,.0f} GiB"
