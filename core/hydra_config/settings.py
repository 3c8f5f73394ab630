"""Our typed settings, read out of verl's config."""

from pathlib import Path

from omegaconf import DictConfig

from verl_arena.hydra_config.environment import revealed
from verl_arena.hydra_config.plain import resolved
from verl_arena.hydra_config.problems import shuffle_seed
from verl_arena.settings.checks import checked
from verl_arena.settings.loop import FilterGroups, LoopSettings
from verl_arena.settings.run import Settings
from verl_arena.settings.schedule import Schedule
from verl_arena.utils.loading import load_module
from verl_arena.utils.validation import Count, parse


def settings_of(config: DictConfig) -> Settings:
    """Parse the config, with the values that it takes from the environment."""
    sections = resolved(config, Settings.SECTIONS)
    return checked(Settings.from_config({key: revealed(section, key) for key, section in sections.items()}))


def sealed_settings_of(config: DictConfig) -> Settings:
    """Parse the config for its models and policies alone, which needs none of a reward's or a tool's variables."""
    return checked(Settings.from_config(resolved(config, Settings.SECTIONS)))


def loop_settings_of(config: DictConfig, settings: Settings) -> LoopSettings:
    """Parse the loop's keys from a config that the launch has completed."""
    trainer = config.trainer
    return LoopSettings(
        total_steps=trainer.total_training_steps,
        batch_size=config.data.train_batch_size,
        schedule=_schedule(config.actor_rollout_ref.actor.optim),
        shuffle_seed=shuffle_seed(config, settings),
        val_before_train=trainer.val_before_train,
        val_only=trainer.val_only,
        val_every=trainer.test_freq,
        save_every=trainer.save_freq,
        keep_checkpoints=trainer.max_actor_ckpt_to_keep,
        resume_from=Path(trainer.resume_from_path) if trainer.resume_from_path else None,
        filter_groups=filter_groups_of(config),
    )


def filter_groups_of(config: DictConfig) -> FilterGroups | None:
    """Parse the keys of dynamic sampling, if it is on."""
    own, key = config.algorithm.get("filter_groups"), "algorithm.filter_groups"
    if not (own and own.enable):
        return None
    metric = parse(str, own.metric or "reward", f"{key}.metric")
    size = config.data.get("gen_batch_size")
    return FilterGroups(
        # DAPO's own trainer has these other names for the reward.
        metric=None if metric in ("reward", "seq_reward", "seq_final_reward") else metric,
        batch_size=None if size is None else parse(Count, size, "data.gen_batch_size"),
        max_batches=max(0, parse(int, own.max_num_gen_batches, f"{key}.max_num_gen_batches")) or None,
        max_inflight=parse(Count, own.max_inflight_gen_batches, f"{key}.max_inflight_gen_batches"),
    )


def _schedule(optim: DictConfig) -> Schedule:
    return Schedule(
        kind=optim.lr_scheduler_type,
        peak=optim.lr,
        warmup=optim.lr_warmup_steps,
        min_ratio=optim.min_lr_ratio or 0.0,
        cycles=optim.num_cycles,
        offset=0 if optim.zero_indexed_step else 1,
        warmup_ratio=optim.lr_warmup_steps_ratio,
    )


def import_user_files(settings: Settings) -> None:
    """Run the user's files in this process, so that what they register with verl is found here."""
    arena = settings.arena
    for path in arena.imports:
        load_module(path, "arena.imports")
    specs = {
        "arena.workflow": arena.workflow,
        "arena.credit": arena.credit,
        "arena.recipe": arena.recipe,
        "reward.custom_reward_function": settings.custom_reward,
        **{f"arena.roles.{name}.reward": vars(role.reward) for name, role in settings.roles.items() if role.reward},
    }
    for key, spec in specs.items():
        if spec.get("path"):
            load_module(spec["path"], f"{key}.path")
