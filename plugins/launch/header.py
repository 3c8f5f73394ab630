"""The lines with which a run says what it is about to do."""

from collections.abc import Mapping, Sequence

from verl_arena.plugins.launch.keys.paths import ACTOR, MODEL
from verl_arena.recipe import Course
from verl_arena.settings.loop import LoopSettings
from verl_arena.settings.run import Settings
from verl_arena.utils.versions import untested

_TOO_LOW_FOR_LORA = 2e-6
_TOO_HIGH_FOR_ALL_WEIGHTS = 5e-5


def choices_line(choices: Mapping[str, str], hardware_detected: bool) -> str:
    hardware = str(choices.get("hardware"))
    if hardware_detected:
        hardware += " (no GPU found)" if hardware == "cpu" else " (detected)"
    scale = f"  scale={choices['scale']}" if choices.get("scale") else ""
    return f"verl-arena  recipe={choices.get('recipe')}  hardware={hardware}{scale}"


def roles_line(settings: Settings) -> str:
    seats = []
    for name, role in settings.seats.items():
        occupant = role.endpoint.model if role.endpoint else role.model or "/".join(role.rotation)
        if role.adapter:
            occupant = f"{role.adapter} on {role.model}" if role.model else role.adapter
        seats.append(f"{name}: {occupant}")
    return f"roles       {', '.join(seats)}"


def learning_lines(settings: Settings, loop: LoopSettings) -> list[str]:
    """Say what the roles and the policies have of their own, and what DAPO's parts do."""
    lines = []
    for name, role in settings.roles.items():
        own = [f"advantage estimator {role.advantage}"] if role.advantage else []
        own += [f"loss weight {role.loss_weight:g}"] if role.loss_weight != 1 else []
        lines += [f"role        {name}: {', '.join(own)}"] if own else []
    for name, policy in settings.policies.items():
        if changes := policy.actor.changes():
            lines.append(f"policy      {name}: {', '.join(f'{key}={value}' for key, value in changes.items())}")
    if penalty := settings.overlong_penalty:
        start = penalty.limit - penalty.buffer
        lines.append(
            f"overlong    a turn's reward drops by up to {penalty.factor:g} between {start:,} and {penalty.limit:,} "
            "tokens"
        )
    if own_filter := loop.filter_groups:
        limit = f", in up to {own_filter.max_batches} batches" if own_filter.max_batches else ""
        lines.append(
            f"dynamic     problems are kept if some role's {own_filter.metric or 'reward'} varies within its "
            f"group{limit}"
        )
    return lines


def teacher_lines(settings: Settings) -> list[str]:
    """Say who teaches what, and how much that weighs."""
    distillation = settings.distillation
    if not distillation:
        return []
    shares = [f"the {teacher} for {source}" for source, teacher in distillation.by_source.items()]
    if distillation.default:
        shares.append(f"the {distillation.default} for {'all other sources' if shares else 'all problems'}")
    mix = (
        f"weight {distillation.weight:g} in addition to the task reward"
        if distillation.uses_task_rewards
        else "no task reward"
    )
    return [f"taught by   {', '.join(shares)}; {mix}"]


def rate_warnings(settings: Settings, loop: LoopSettings) -> list[str]:
    """Warn of a rate that suits the other kind of training."""
    lines = []
    for name, policy in settings.policies.items():
        rate = loop.schedule.for_policy(policy, total=1).peak
        key = f"{ACTOR}.optim.lr" if policy.lr is None else f"arena.policies.{name}.lr"
        if settings.trains_all_weights(name) and rate >= _TOO_HIGH_FOR_ALL_WEIGHTS:
            lines.append(f"warning: {key}={rate:g} is a learning rate for LoRA, but this is full fine-tuning. Try 1e-6")
        elif not settings.trains_all_weights(name) and 0 < rate <= _TOO_LOW_FOR_LORA:
            lines.append(
                f"warning: {key}={rate:g} is a learning rate for full fine-tuning, but LoRA adapters are trained. Try "
                f"1e-5 or more, or set {MODEL}.lora_rank=0"
            )
    return list(dict.fromkeys(lines))


def league_lines(settings: Settings) -> list[str]:
    league = settings.arena.league
    if not league:
        return []
    total = sum(league.opponents.values())
    shares = ", ".join(f"{name} {weight / total:.0%}" for name, weight in league.opponents.items() if weight)
    drawn = f", drawn as {league.draw}" if settings.snapshots_held else ""
    if settings.snapshots_held and settings.snapshots_a_step < league.loaded:
        drawn += ", one per step because each is a full model"
    return [f"opponents   {shares}" + (f"; a snapshot every {league.every} steps{drawn}" if league.every else "")]


def steps_line(settings: Settings, loop: LoopSettings, course: Course, resumed_after: int | None) -> str:
    line = f"steps       {loop.total_steps}"
    if not course.steps:
        unit = "candidates per turn" if settings.arena.branching == "turn" else "episodes"
        line += f" of {loop.batch_size} problems x {settings.samples} {unit}"
    if settings.arena.token_budget:
        line += f", or until {settings.arena.token_budget:,} tokens are sampled"
    if settings.arena.off_policy_steps:
        line += ", each rolled out during the previous step's update"
    if resumed_after is not None:
        line += f", resuming after step {resumed_after}"
    return line


def checkpoint_lines(loop: LoopSettings) -> list[str]:
    """Say so if the run saves no checkpoints, or deletes older ones."""
    every, keep = loop.save_every, loop.keep_checkpoints
    if loop.val_only:
        return []
    if every <= 0:
        return [f"checkpoints none, so the trained weights are not kept (trainer.save_freq={every})"]
    if not keep or keep < 0:
        return []
    when = "every step" if every == 1 else f"every {every:,} steps"
    kept = "the last is" if keep == 1 else f"the last {keep} are"
    return [f"checkpoints {when}; only {kept} kept (trainer.max_actor_ckpt_to_keep=null keeps all)"]


def remarks(notes: Sequence[str]) -> list[str]:
    lines = [f"note: {note}" for note in notes]
    if warning := untested("verl"):
        lines.append(f"warning: {warning}")
    return lines
