"""The lines with which a run says what it is about to do."""

from collections.abc import Mapping, Sequence

from verl_arena.recipe import Course
from verl_arena.settings.loop import LoopSettings
from verl_arena.settings.run import Settings
from verl_arena.utils.versions import untested


def choices_line(choices: Mapping[str, str], hardware_detected: bool) -> str:
    hardware = str(choices.get("hardware"))
    if hardware_detected:
        hardware += " (no GPU found)" if hardware == "cpu" else " (detected)"
    return f"verl-arena  recipe={choices.get('recipe')}  hardware={hardware}  scale={choices.get('scale')}"


def roles_line(settings: Settings) -> str:
    seats = []
    for name, role in settings.seats.items():
        occupant = role.endpoint.model if role.endpoint else role.model or "/".join(role.rotation)
        seats.append(f"{name}: {occupant}")
    return f"roles       {', '.join(seats)}"


def league_lines(settings: Settings) -> list[str]:
    league = settings.arena.league
    if not league:
        return []
    total = sum(league.opponents.values())
    shares = ", ".join(f"{name} {weight / total:.0%}" for name, weight in league.opponents.items() if weight)
    drawn = f", drawn as {league.draw}" if settings.snapshots_held else ""
    if settings.snapshots_held and settings.snapshots_a_step < league.loaded:
        drawn += ", one a step since it has all weights"
    return [f"opponents   {shares}" + (f"; a snapshot every {league.every} steps{drawn}" if league.every else "")]


def steps_line(settings: Settings, loop: LoopSettings, course: Course, resumed_after: int | None) -> str:
    line = f"steps       {loop.total_steps}"
    if not course.steps:
        line += f" of {loop.batch_size} problems x {settings.samples} episodes"
    if settings.arena.token_budget:
        line += f", or until {settings.arena.token_budget:,} tokens are sampled"
    if settings.arena.off_policy_steps:
        line += ", each played while the one before trains"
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
