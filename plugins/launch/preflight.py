"""Checking and completing the config before Ray starts. Nothing is written until all of it is known to be sound."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from verl_arena.arena import Arena
from verl_arena.data.selection import fitting
from verl_arena.errors import ArenaError, Refusals
from verl_arena.hydra_config.overrides import given_keys
from verl_arena.hydra_config.paths import files_of, make_paths_absolute, resolve_run_folder
from verl_arena.hydra_config.problems import deals, read_splits
from verl_arena.hydra_config.settings import filter_groups_of, import_user_files, loop_settings_of, settings_of
from verl_arena.models.families import load_shape
from verl_arena.plugins.instance_config import instance_config
from verl_arena.plugins.launch import header
from verl_arena.plugins.launch.hardware import (
    check_hardware,
    check_this_machine,
    cluster_address,
    configure_backends,
)
from verl_arena.plugins.launch.keys import notes_on_keys
from verl_arena.plugins.launch.memory import plan_memory, take_asked
from verl_arena.plugins.launch.models import check_together, settle_models
from verl_arena.plugins.launch.refusals import refuse_as_verl_would, refuse_unsupported, refuse_verls_keys
from verl_arena.plugins.launch.rehearsal import trains_on_choices
from verl_arena.plugins.launch.resuming import (
    changes_since,
    find_checkpoint,
    fork_lines,
    is_finished,
    keep_earlier_defaults,
)
from verl_arena.plugins.launch.substitutes import substitute
from verl_arena.plugins.launch.trials import load_rewards, own_reward_lines, try_reward, try_tools
from verl_arena.plugins.sequence_parallel import NO_LEGAL_MOVES, actor_splits_passes
from verl_arena.recipe import Course, overrides
from verl_arena.settings.instances import needed_instances
from verl_arena.settings.loop import LoopSettings
from verl_arena.settings.run import Settings
from verl_arena.settings.seats import ModelInstance
from verl_arena.storage.manifest import Manifest
from verl_arena.storage.run_folder import RECIPE_STATE, RunFolder
from verl_arena.types.problem import Problem
from verl_arena.utils.notices import listening
from verl_arena.utils.progress import doing


@dataclass
class Plan:
    run: RunFolder
    train: list[Problem]
    val: list[Problem]
    checkpoint: Path | None
    """To resume from."""
    step: int
    """The last one that is done already."""
    finished: bool
    changes: list[str]
    """How the config differs from the one that trained the folder's steps so far."""
    header: list[str]
    on_cluster: bool
    arena: Arena
    """With no sampler."""
    loop: LoopSettings


def prepare(config: DictConfig, elsewhere: bool = False) -> Plan:
    """Complete the config in place. `elsewhere` leaves out the checks of this machine's GPUs and packages."""
    # Hydra turns on INFO logging, at which the model hub's client prints every request.
    logging.getLogger("httpx").setLevel(logging.WARNING)
    notices: list[str] = []
    with listening(notices.append), doing("checking the config and the data"):
        plan = _plan(config, elsewhere)
    plan.header += dict.fromkeys(notices)
    return plan


def _plan(config: DictConfig, elsewhere: bool) -> Plan:
    hardware_detected = "hardware" not in given_keys(config)
    # Ray's processes would count the GPUs again, and the trainer's sees none.
    config.trainer.n_gpus_per_node = config.trainer.n_gpus_per_node
    notes = [*notes_on_keys(config), *substitute(config)]
    with Refusals() as refusals:
        with refusals.noted():
            check_hardware(config, hardware_detected)
        asked = take_asked(config)
        with refusals.noted():
            refuse_verls_keys(config)
        on_cluster = bool(cluster_address(config))
        run = resolve_run_folder(config)
        with refusals.noted():
            kept_lines = keep_earlier_defaults(config, run)
        make_paths_absolute(config)
        with refusals.noted():
            run.require_own(files_of(config).step_folders)
        settings = settings_of(config)
        with refusals.noted():
            import_user_files(settings)
        with refusals.noted():
            refuse_unsupported(config, settings)
        arena, instances, model_lines = _load_models(config, settings, runs_here=not elsewhere and not on_cluster)

    # The rest may download data, start a user's servers or build an index, so it waits for a sound config.
    settings = arena.settings
    if config.trainer.device != "cpu":
        model_lines += plan_memory(config, settings, instances, asked, elsewhere)
    tool_lines, for_tools = try_tools(arena)
    own_course = arena.recipe.course()
    if own_course:
        course = _with_named_validation(own_course, config, arena)
        if not overrides(arena.recipe, "batch"):
            _require_a_batch(course.train, config)
    else:
        course = _course_from_data(config, arena, for_tools)
    if settings.distillation:
        settings.distillation.check_sources({problem.source for problem in (*course.train, *course.val)})
    _settle_total_steps(config, course)
    if arena.game and course.train and actor_splits_passes(config) and trains_on_choices(settings, course.train[0]):
        raise ArenaError(NO_LEGAL_MOVES)

    checkpoint = find_checkpoint(config, settings, run, course.train)
    config.trainer.resume_from_path = checkpoint and str(checkpoint)
    step = 0
    if checkpoint:
        step = Manifest.read(checkpoint).step
        arena.recipe.load(checkpoint / RECIPE_STATE)
    if own_course and not config.data.val_files and checkpoint in run.checkpoints():
        # The recipe may have fixed its validation problems since the start.
        course = replace(course, val=run.read_problems("val"))

    loop = loop_settings_of(config, settings)
    lines = [
        header.choices_line(config.hydra.runtime.choices, hardware_detected),
        *model_lines,
        header.roles_line(settings),
        *tool_lines,
        *arena.crediting.cost_lines(loop.batch_size * settings.samples),
        *header.league_lines(settings),
        *course.header,
        *own_reward_lines(arena),
        *header.teacher_lines(settings),
        *header.learning_lines(settings, loop),
        header.steps_line(settings, loop, course, resumed_after=step if checkpoint else None),
        *header.checkpoint_lines(loop),
        f"run folder  {run.path}",
    ]

    configure_backends(config, settings)
    _hand_schedule_to_policies(config, settings)
    for instance in (instance for instance in instances if instance.ranks):
        refuse_as_verl_would(instance_config(config, instance))
    finished = is_finished(loop, settings.arena.token_budget, run, step)
    changed = changes_since(config, run, checkpoint, finished)
    lines += [*fork_lines(config, run, checkpoint), *header.remarks(notes), *header.rate_warnings(settings, loop)]
    lines += [*kept_lines, *(f"note: {phrase}" for phrase in changed)]
    return Plan(run, course.train, course.val, checkpoint, step, finished, changed, lines, on_cluster, arena, loop)


def _load_models(
    config: DictConfig, settings: Settings, runs_here: bool
) -> tuple[Arena, list[ModelInstance], list[str]]:
    """Load the models' configs and tokenizers, and all that the settings name. The list of lines is the header's."""
    with Refusals() as refusals:
        for instance in needed_instances(settings, settings.arena.game):
            # Before the tokenizers, whose errors say less.
            with refusals.noted():
                load_shape(instance.model, instance.key)
    with Refusals() as refusals:
        game = settings.arena.game
        with refusals.noted():
            arena = Arena(settings)
            settings, game = arena.settings, arena.game
        instances = needed_instances(settings, game)
        with refusals.noted():
            check_together(config, settings, instances)
        with refusals.noted():
            lines = settle_models(config, settings, instances, runs_here)
        if runs_here:
            check_this_machine(config, settings)
    for instance in instances:
        if arena.grader.reward_model and instance.is_scorer:
            arena.grader.reward_model.chat  # noqa: B018 - reading it loads it
        else:
            arena.chats.of(instance.snapshots_of or instance.name)
    if settings.distillation:
        _check_teachers(arena, settings.distillation.teachers)
    if filter_groups_of(config) and overrides(arena.recipe, "credit_step"):
        raise ArenaError(
            "algorithm.filter_groups drops problems by their rewards before the step's batch is complete, but this "
            "recipe assigns rewards only afterwards, in `credit_step`. Turn the filter off."
        )
    if arena.game and (own := filter_groups_of(config)) and own.metric:
        raise ArenaError(f"algorithm.filter_groups.metric={own.metric} needs a grade, and a game has none. Use reward.")
    return arena, instances, lines


def _check_teachers(arena: Arena, teachers: Sequence[str]) -> None:
    for seating in arena.settings.seatings():
        for student, teacher in itertools.product(arena.settings.learning_roles, teachers):
            arena.chats.require_same_tokens(seating[student], seating.get(teacher) or arena.settings.base_in(teacher))


def _course_from_data(config: DictConfig, arena: Arena, for_tools: Mapping[str, int]) -> Course:
    data = config.data
    if arena.game and not (data.train_files or data.val_files):
        train, val = deals(config, arena.settings)
        return Course(train, val, header=(f"data        none: a game, validated on {len(val)} game seeds",))
    all_train, all_val = read_splits(config, arena.settings)
    train = fitting(all_train, arena.settings, arena.chats, data.filter_overlong_prompts, for_tools)
    val = fitting(all_val, arena.settings, arena.chats, data.filter_overlong_prompts, for_tools)
    _require_a_batch(train, config)

    line = f"data        {len(train)} problems to train on, {len(val)} to validate on"
    dropped = len(all_train) + len(all_val) - len(train) - len(val)
    if dropped:
        line += f", {dropped} dropped as too long"
    return Course(train, val, header=(line, *try_reward(arena, [*train, *val])))


def _require_a_batch(train: Sequence[Problem], config: DictConfig) -> None:
    size = config.data.train_batch_size
    if len(train) < size:
        raise ArenaError(f"{len(train)} problems to train on are fewer than data.train_batch_size={size}.")


def _with_named_validation(course: Course, config: DictConfig, arena: Arena) -> Course:
    if not config.data.val_files:
        return course
    _, val = read_splits(config, arena.settings, training=False)
    load_rewards(arena, val)
    return replace(course, val=fitting(val, arena.settings, arena.chats, config.data.filter_overlong_prompts))


def _settle_total_steps(config: DictConfig, course: Course) -> None:
    trainer = config.trainer
    given = given_keys(config)
    if "trainer.total_epochs" in given and "trainer.total_training_steps" not in given and not course.steps:
        # A scale's number of steps must not overrule the command line.
        trainer.total_training_steps = None
    trainer.total_training_steps = trainer.total_training_steps or course.steps
    if trainer.total_training_steps is None:
        steps_an_epoch = len(course.train) // config.data.train_batch_size
        trainer.total_training_steps = steps_an_epoch * trainer.total_epochs


def _hand_schedule_to_policies(config: DictConfig, settings: Settings) -> None:
    """verl's own check of its key knows no `linear`."""
    optim = config.actor_rollout_ref.actor.optim
    for name, policy in settings.policies.items():
        kind = policy.schedule or optim.lr_scheduler_type
        OmegaConf.update(config, f"arena.policies.{name}.schedule", kind, force_add=True)
    optim.lr_scheduler_type = "constant"
