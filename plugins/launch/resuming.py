"""Which checkpoint a run goes on from."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from verl_arena.data.order import fingerprint
from verl_arena.errors import ArenaError
from verl_arena.hydra_config.compose import saved_config
from verl_arena.hydra_config.identity import changes
from verl_arena.hydra_config.migration import keep_saved_values
from verl_arena.results.metrics import tokens_spent
from verl_arena.settings.loop import LoopSettings
from verl_arena.settings.run import Settings
from verl_arena.storage.damage import Needs, damage_in
from verl_arena.storage.manifest import Manifest
from verl_arena.storage.run_folder import CRITIC, RunFolder, is_whole_model
from verl_arena.types.problem import Problem


def keep_earlier_defaults(config: DictConfig, run: RunFolder) -> list[str]:
    """Have a run that an earlier release began go on under its saved values. Returns the header's line about that."""
    if not run.holds(_asked_for(config, run)) or not run.config.exists():
        return []
    with _reading_saved_config(run):
        kept = ", ".join(keep_saved_values(config, saved_config(run)))
    if not kept:
        return []
    return [f"note: this run keeps {kept} from its saved config. The command line can change that"]


def find_checkpoint(config: DictConfig, settings: Settings, run: RunFolder, train: Sequence[Problem]) -> Path | None:
    """Return the checkpoint to resume from, if any. One that does not belong to this run is refused."""
    checkpoint = _asked_for(config, run)
    if checkpoint is None:
        return None
    needs = Needs(
        league=settings.arena.league is not None,
        played=bool(settings.arena.off_policy_steps),
        critic=list(config.critic.checkpoint.load_contents) if config.critic.enable else (),
    )
    if damage := damage_in(checkpoint, needs):
        raise ArenaError(f"{damage} {_way_on(checkpoint, needs)}")
    if difference := _difference(checkpoint, config, settings, train):
        message = f"{checkpoint} was trained with {difference}. For a new run, set trainer.default_local_dir."
        if run.holds(checkpoint) and run.config.exists():
            # Such as a seed, which has held other problems out. Keys that are yet to be completed would only confuse.
            changed = [phrase for phrase in _changes(run, config) if ".schedule " not in phrase]
            message += "".join(f"\n  {phrase}" for phrase in changed if phrase.startswith(("arena.", "data.")))
        raise ArenaError(message)
    return checkpoint


def is_finished(loop: LoopSettings, token_budget: int | None, run: RunFolder, step: int) -> bool:
    """Tell whether a run that resumes after this step has nothing left to do."""
    own = loop.resume_from if run.holds(loop.resume_from) else None
    if loop.val_only or (own and run.owes_validation(step)):
        return False
    return step >= loop.total_steps or bool(token_budget and own and _tokens_until(own, run) >= token_budget)


def changes_since(config: DictConfig, run: RunFolder, checkpoint: Path | None, finished: bool) -> list[str]:
    """A run may go on under other settings. A finished one would only pass its old results off as theirs."""
    if not run.holds(checkpoint) or not run.config.exists():
        return []
    changed = _changes(run, config)
    if changed and finished:
        raise ArenaError(
            f"{run.path} holds a finished run with other settings: {'; '.join(changed)}. For a new run, set "
            "trainer.default_local_dir, or start this one again with trainer.resume_mode=disable."
        )
    return changed


def fork_lines(config: DictConfig, run: RunFolder, checkpoint: Path | None) -> list[str]:
    """For a run that starts from another's checkpoint: name that run, and what differs from it."""
    if checkpoint is None or run.holds(checkpoint):
        return []
    parent, step = RunFolder(checkpoint.parent), Manifest.read(checkpoint).step
    try:
        with _reading_saved_config(parent):
            changed = changes(saved_config(parent, at_step=step), config) or ["no setting differs"]
    except ArenaError:
        changed = [f"its {parent.config.name} is missing or damaged, so what differs is unknown"]
    return [f"forked from {parent.path} after step {step}", *(f"            {phrase}" for phrase in changed)]


def _tokens_until(checkpoint: Path, run: RunFolder) -> int:
    manifest = Manifest.read(checkpoint)
    if manifest.tokens is not None:
        return manifest.tokens
    return tokens_spent([row for row in run.read_metrics() if row["step"] <= manifest.step])


def _changes(run: RunFolder, config: DictConfig) -> list[str]:
    with _reading_saved_config(run):
        return changes(saved_config(run), config)


@contextmanager
def _reading_saved_config(run: RunFolder) -> Iterator[None]:
    try:
        yield
    except (YAMLError, OmegaConfBaseException, ValueError):
        raise ArenaError(
            f"{run.config} is cut short or damaged. Delete it to resume without comparing the settings."
        ) from None


def _way_on(damaged: Path, needs: Needs) -> str:
    siblings = RunFolder(damaged.parent).checkpoints()
    before = siblings[: siblings.index(damaged)] if damaged in siblings else siblings
    whole = next((path for path in reversed(before) if not damage_in(path, needs)), None)
    if whole is None:
        return "No earlier checkpoint is intact, so restore it from a copy. trainer.resume_mode=disable starts again."
    return f"{whole.name} is intact: add trainer.resume_mode=resume_path trainer.resume_from_path={whole}"


def _asked_for(config: DictConfig, run: RunFolder) -> Path | None:
    mode = config.trainer.resume_mode
    named = config.trainer.resume_from_path
    if mode not in ("auto", "disable", "resume_path"):
        raise ArenaError(f"trainer.resume_mode={mode}: choose auto, disable or resume_path.")
    if (mode == "resume_path") != bool(named):
        raise ArenaError("trainer.resume_mode=resume_path and trainer.resume_from_path go together.")
    if named:
        return Path(named).expanduser().absolute()
    if mode == "disable":
        return None
    # One that has lost its manifest is named as damaged, where the run would otherwise start again.
    found = run.checkpoints() or [path for path in run.checkpoint_folders() if (path / "policies").is_dir()]
    return found[-1] if found else None


def _difference(checkpoint: Path, config: DictConfig, settings: Settings, train: Sequence[Problem]) -> str | None:
    """What the checkpoint was trained with, where that is not what this run has."""
    manifest = Manifest.read(checkpoint)
    if set(manifest.updates) != set(settings.policies):
        return f"the policies {sorted(manifest.updates)}, and this run has {list(settings.policies)}"
    for policy in settings.policies:
        base = manifest.base_of(policy)
        if base != settings.model_of(policy).path and not settings.arena.resume_on_other_base:
            return f"the base {base}; if that model has only moved, set arena.resume_on_other_base=true"
        was_whole = is_whole_model(checkpoint / "policies" / policy)
        if was_whole != settings.trains_all_weights(policy):
            return f"{'full weights' if was_whole else 'an adapter'} for {policy}, whose lora_rank now says otherwise"
    if manifest.data != fingerprint(train) and not config.trainer.resume_from_path:
        return "other problems; to resume from it anyway, name it with trainer.resume_mode=resume_path"
    if config.critic.enable:
        critic_ranks = len(list(checkpoint.glob(f"{CRITIC}/model_world_size_*")))
        if critic_ranks == 0:
            return "no critic"
        if critic_ranks != config.trainer.nnodes * config.trainer.n_gpus_per_node:
            return f"a critic on {critic_ranks} ranks, which verl can load only on the same number of ranks"
    return None
