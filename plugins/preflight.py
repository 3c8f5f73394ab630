"""Checking and completing the config before Ray starts. Nothing is written until all of it is known to be sound."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout
from omegaconf import DictConfig, OmegaConf

from verl_arena.arena import Arena
from verl_arena.data.order import fingerprint
from verl_arena.data.selection import fitting
from verl_arena.errors import ArenaError
from verl_arena.plugins.cluster import ship_user_files
from verl_arena.plugins.config import import_user_files, make_paths_absolute, settings_of
from verl_arena.plugins.hardware import check_hardware, check_this_machine, configure_backends, names_cluster
from verl_arena.plugins.keys import notes_on_keys
from verl_arena.plugins.models import check_model, settle_compute
from verl_arena.plugins.problems import read_splits
from verl_arena.plugins.refusals import refuse_as_verl_would, refuse_unsupported
from verl_arena.problem import Problem
from verl_arena.recipe import Course
from verl_arena.run_folder import RECIPE_STATE, Manifest, RunFolder
from verl_arena.settings import Settings
from verl_arena.versions import untested


@dataclass
class Plan:
    run: RunFolder
    train: list[Problem]
    val: list[Problem]
    checkpoint: Path | None
    step: int
    finished: bool
    header: list[str]
    on_cluster: bool
    arena: Arena
    """With no sampler."""


def prepare(config: DictConfig, elsewhere: bool = False) -> Plan:
    """Complete the config in place. `elsewhere` leaves out the checks of this machine's GPUs and packages."""
    overridden = {item.partition("=")[0].lstrip("+") for item in config.hydra.overrides.task}
    recipe, hardware, scale = (config.hydra.runtime.choices.get(group) for group in ("recipe", "hardware", "scale"))
    trainer = config.trainer
    check_hardware(config, detected="hardware" not in overridden)
    here = not elsewhere and not names_cluster(config)
    notes = list(notes_on_keys(config))
    _follow_older_keys(config)
    make_paths_absolute(config)
    settings = settings_of(config)
    import_user_files(settings)
    refuse_unsupported(config, settings)
    if here:
        check_this_machine(config)
    check_model(config, settings)
    compute = settle_compute(config, here)
    arena = Arena(settings)
    own = arena.recipe.course()
    course = own or _course(config, arena)
    train, val = course.train, course.val
    if own and config.data.val_files:
        val = read_splits(config, settings, training=False)[1]
        val = fitting(val, settings, arena.chat, config.data.filter_overlong_prompts)
    trainer.total_training_steps = trainer.total_training_steps or course.steps
    if trainer.total_training_steps is None:
        trainer.total_training_steps = len(train) // config.data.train_batch_size * trainer.total_epochs
    run = RunFolder(trainer.default_local_dir)
    checkpoint = _checkpoint(config, settings, run, train)
    step = Manifest.read(checkpoint).step if checkpoint else 0
    if checkpoint:
        arena.recipe.load(checkpoint / RECIPE_STATE)
        if own and not config.data.val_files and checkpoint in run.checkpoints():
            # The recipe may have fixed them since the start.
            val = run.read_problems("val")
    trainer.resume_from_path = checkpoint and str(checkpoint)
    rollout = config.actor_rollout_ref.rollout
    why = "" if "hardware" in overridden else " (no GPU found)" if hardware == "cpu" else " (detected)"
    seats = ", ".join(
        f"{name}: {role.endpoint.model if role.endpoint else '/'.join(role.rotation)}"
        for name, role in settings.seats.items()
    )
    header = [
        f"verl-arena  recipe={recipe}  hardware={hardware}{why}  scale={scale}",
        f"model       {settings.model.path}, LoRA rank {config.actor_rollout_ref.model.lora_rank}, "
        f"{rollout.name} sampler",
        *compute,
        f"roles       {seats}",
        *course.header,
        f"steps       {trainer.total_training_steps}"
        + ("" if course.steps else f" of {config.data.train_batch_size} problems x {rollout.n} episodes")
        + (f", resuming after step {step}" if checkpoint else ""),
        f"run folder  {run.path}",
        *(f"note: {note}" for note in notes),
        *([f"warning: {warning}"] if (warning := untested("verl")) else []),
    ]
    configure_backends(config, settings)
    _hand_schedule_to_policies(config, settings)
    refuse_as_verl_would(config)
    finished = step >= trainer.total_training_steps and not trainer.val_only
    return Plan(run, train, val, checkpoint, step, finished, header, names_cluster(config), arena)


def open_run(plan: Plan, config: DictConfig) -> FileLock:
    """Claim the run folder and write the run's inputs to it. The claim lasts as long as the lock is kept."""
    run = plan.run
    run.path.mkdir(parents=True, exist_ok=True)
    lock = claim(run)
    own = plan.checkpoint is not None and plan.checkpoint.parent.samefile(run.path)
    if own and plan.finished:
        return lock
    if own and run.config.exists():
        (run.path / "previous").mkdir(exist_ok=True)
        kept = run.path / "previous" / f"config_until_step_{plan.step}.yaml"
        if not kept.exists():
            shutil.copy(run.config, kept)
    if aside := run.rewind(plan.step if own else None):
        plan.header.append(f"            {'later steps' if own else 'earlier results'} moved to {aside}")
    if plan.on_cluster:
        ship_user_files(config, run)
    run.write_problems("train", plan.train)
    run.write_problems("val", plan.val)
    saved = config.copy()
    OmegaConf.set_struct(saved, False)
    del saved["hydra"]
    # Resolving this one would import the whole trainer here.
    saved.trainer.v1.trainer_mode = "arena"
    run.config.write_text(OmegaConf.to_yaml(saved, resolve=True), encoding="utf-8")
    return lock


def claim(run: RunFolder) -> FileLock:
    lock = FileLock(run.lock)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise ArenaError(f"Another run is using {run.path}. Set trainer.default_local_dir.") from None
    return lock


def _follow_older_keys(config: DictConfig) -> None:
    optim = config.actor_rollout_ref.actor.optim
    if optim.warmup_style is not None:
        optim.lr_scheduler_type, optim.warmup_style = optim.warmup_style, None


def _course(config: DictConfig, arena: Arena) -> Course:
    data, settings = config.data, arena.settings
    train, val = read_splits(config, settings)
    read = len(train) + len(val)
    train, val = (fitting(part, settings, arena.chat, data.filter_overlong_prompts) for part in (train, val))
    for source in {problem.source for problem in (*train, *val)}:
        arena.grader.function_for(source)
    if len(train) < data.train_batch_size:
        raise ArenaError(
            f"{len(train)} problems to train on are fewer than data.train_batch_size={data.train_batch_size}."
        )
    dropped = read - len(train) - len(val)
    line = f"data        {len(train)} to train, {len(val)} to validate" + (f", {dropped} too long" if dropped else "")
    return Course(train, val, header=(line,))


def _checkpoint(config: DictConfig, settings: Settings, run: RunFolder, train: list[Problem]) -> Path | None:
    """The checkpoint to resume from, once it is known to belong to this run."""
    mode, named = config.trainer.resume_mode, config.trainer.resume_from_path
    if mode not in ("auto", "disable", "resume_path"):
        raise ArenaError(f"trainer.resume_mode={mode}: choose auto, disable or resume_path.")
    if (mode == "resume_path") != bool(named):
        raise ArenaError("trainer.resume_mode=resume_path and trainer.resume_from_path go together.")
    found = [Path(named).expanduser().absolute()] if named else run.checkpoints() if mode == "auto" else []
    if not found:
        return None
    manifest = Manifest.read(found[-1])
    if set(manifest.updates) != set(settings.policies):
        differs = f"the policies {sorted(manifest.updates)}, and this run has {list(settings.policies)}"
    elif manifest.base != settings.model.path and not settings.arena.resume_on_other_base:
        differs = f"the base {manifest.base}; if that model has only moved, set arena.resume_on_other_base=true"
    elif manifest.data != fingerprint(train) and not named:
        differs = "other problems; to go on from it all the same, name it with trainer.resume_mode=resume_path"
    elif config.critic.enable and _critic_ranks(found[-1]) != config.trainer.nnodes * config.trainer.n_gpus_per_node:
        ranks = _critic_ranks(found[-1])
        differs = f"a critic on {ranks} ranks, and verl loads it on no other number" if ranks else "no critic"
    else:
        return found[-1]
    raise ArenaError(f"{found[-1]} was trained with {differs}. For a new run, set trainer.default_local_dir.")


def _critic_ranks(checkpoint: Path) -> int:
    return len(list(checkpoint.glob("critic/model_world_size_*")))


def _hand_schedule_to_policies(config: DictConfig, settings: Settings) -> None:
    """verl's own check of its key knows no `linear`."""
    optim = config.actor_rollout_ref.actor.optim
    for name, policy in settings.policies.items():
        kind = policy.schedule or optim.lr_scheduler_type
        OmegaConf.update(config, f"arena.policies.{name}.schedule", kind, force_add=True)
    optim.lr_scheduler_type = "constant"
