"""The hooks through which a method plugs into the trainer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

from verl_arena.credit import shared
from verl_arena.credit.pipeline import check_rewards
from verl_arena.errors import ArenaError, EpisodeError
from verl_arena.rollout.play import Play
from verl_arena.rollout.team import Team
from verl_arena.settings.run import Settings
from verl_arena.storage.run_folder import RunFolder
from verl_arena.text.chat import Chat
from verl_arena.text.reasoning import after_reasoning
from verl_arena.types.episode import Episode, Outcome
from verl_arena.types.problem import Problem
from verl_arena.types.turn import Grade, Turn
from verl_arena.utils.loading import load_object, options_of
from verl_arena.utils.validation import Strict, parse


@dataclass(frozen=True)
class Course:
    """The problems that a recipe supplies itself, in place of those that verl's `data` keys name."""

    train: list[Problem]
    """The training problems. `Recipe.batch` may still choose each step's problems.

    Resuming from a checkpoint that was trained on different problems raises an error.
    """
    val: list[Problem]
    """The validation problems. They are used unless `data.val_files` is set."""
    steps: int | None = None
    """The total number of training steps that the method takes."""
    header: Sequence[str] = ()
    """Extra lines for the header that a run prints at its start.

    A line that begins with `generations` replaces the generation count that `verl-arena check` prints.
    """


@dataclass(frozen=True)
class Stage:
    """The argument of `Recipe.batch`, with what a recipe can use while it chooses a step's problems."""

    step: int
    """The training step that is about to be rolled out, counted from 1."""
    run: RunFolder
    """The run's outputs: `run.path` is the run folder, and `run.announce(text)` prints a line on the console."""
    play: Callable[[Sequence[Problem], int], list[Episode]]
    """`play(problems, n)` rolls out n episodes per problem with the current policies, and returns them.

    These episodes are not trained on.
    """
    checkpoint: Callable[[], None]
    """`checkpoint()` makes sure that the previous step is saved. Call it before long work.

    It does nothing in a run that saves no checkpoints.
    """


class _Context:
    """Set on loading. Declared apart from the dataclass, whose fields are config keys."""

    settings: Settings
    """The run's parsed config."""
    chat: Chat
    """The first policy's tokenizer. It is available only in the processes that roll out episodes."""


@dataclass
class Recipe(Strict, _Context):
    """The base class for a training method's code. `arena.recipe` names the subclass to use.

    A subclass is a dataclass whose fields are the options under `arena.recipe`, and it overrides the hooks that it
    needs. By default, the recipe asks its single role for an answer and rewards every turn with the answer's score.
    """

    distils: ClassVar[bool] = False
    """Whether it acts on `settings.distillation`. If not, verl's `distillation.enabled` is refused."""

    def check(self) -> None:
        """Validate the config. Raise an `ArenaError` if the method cannot work with `self.settings`."""

    def seats(self) -> Sequence[str] | None:
        """Return the names of the team's roles if a game determines them, or None to use `arena.roles`.

        A name that is missing from `arena.roles` gets a copy of the first role's settings.
        """
        return None

    # Where episodes are played.

    async def workflow(self, problem: Problem, team: Team) -> Turn | Outcome:
        """Run one episode, and return its final turn or a game's `Outcome`.

        This hook is used unless `arena.workflow` names another workflow.
        """
        (role,) = team
        return await role.say(final=True)

    async def grade(self, play: Play, turn: Turn) -> Grade | None:
        """Grade an answer with the method's own logic, or return None to use the reward function.

        `turn.role` is the role that answered, and `play.episode.turns` is the transcript. During a replay, it is the
        replay's transcript.
        """
        return None

    async def measure(self, play: Play) -> None:
        """Add an episode's metrics to `play.episode.stats`. It is called in training and in validation."""

    async def credit(self, plays: Sequence[Play]) -> None:
        """Set the rewards of the turns in one problem's episodes. It is used unless `arena.credit` names a rule.

        Episodes that failed, or that ended early without an answer, are not passed in, so there may be fewer than
        `rollout.n` plays.
        """
        for play in plays:
            await shared.credit(play)

    async def probe(self, play: Play) -> dict[str, float]:
        """Return metrics that are measured on the policies directly, for example with `play.odds`.

        It is called once per validation for each role assignment, with a `play` that has no rolled-out episode.
        """
        return {}

    def reply(self, final: Turn) -> str:
        """Return the text that `verl-arena serve` sends for the final turn. By default, reasoning is removed."""
        return (after_reasoning(final.text) or "").strip()

    def solo_answers(self, episode: Episode) -> dict[str, Turn]:
        """Return the graded turns, by name, that `verl-arena eval` reports in addition to the team's answer.

        By default, these are the candidates of the first `team.choose` call, named by role. Without such a call, it is
        the first role's turn, named by its policy.
        """
        if len(episode.turns) < 2:
            return {}
        if episode.choices:
            return {turn.role: turn for turn in episode.choices[0].candidates if turn.grade}
        first_role = next(iter(self.settings.roles))
        graded = [turn for turn in episode.turns if turn.role == first_role and turn.grade]
        return {graded[0].policy: graded[0]} if len(graded) == 1 else {}

    def restore(self, snapshot: Any) -> None:
        """Receive the result of the trainer's `snapshot()` in a process that rolls out episodes.

        Treat it as read-only.
        """

    # Before Ray starts.

    def course(self) -> Course | None:
        """Return the problems that the method supplies itself, or None to read them from verl's `data` keys."""
        return None

    # In the trainer, which alone changes the method's state.

    def learners(self, step: int) -> set[str]:
        """Return the names of the policies that this step may update.

        A policy's learning-rate schedule spans only the steps in which it may be updated.
        """
        return set(self.settings.policies)

    def batch(self, stage: Stage) -> list[Problem] | None:
        """Return a step's problems, or None to take the next `data.train_batch_size` training problems."""
        return None

    def waits_at(self, step: int) -> bool:
        """Return whether this step's rollouts must wait for the previous step's update.

        This matters only with `arena.off_policy_steps=1`. Return True for a step whose `batch` calls `stage.play` or
        `stage.checkpoint`.
        """
        return False

    def credit_step(self, step: int, episodes: Sequence[Episode]) -> None:
        """Set or change rewards with access to all of a step's episodes.

        It is called after `credit`, and before advantages are computed.
        """

    def learn(self, step: int, episodes: Sequence[Episode]) -> dict[str, float]:
        """Update the method's own state from a step's rewarded episodes, and return metrics to log."""
        return {}

    def measure_validation(self, episodes: Sequence[Episode]) -> dict[str, float]:
        """Return metrics that need all episodes of a validation, across role assignments.

        They are logged under `val/`.
        """
        return {}

    def fix_validation(self, episodes: Sequence[Episode]) -> list[Problem] | None:
        """Return the problems to use for all later validations, or None to keep the current ones.

        It is called after a validation, with that validation's episodes.
        """
        return None

    def snapshot(self) -> Any:
        """Return the part of the method's state that rollouts need, as a picklable value for `restore`."""
        return None

    def save(self, folder: Path) -> None:
        """Write the method's state into `folder`, which is part of a checkpoint and does not exist yet."""

    def load(self, folder: Path) -> None:
        """Read the state that `save` wrote. It is called on resuming, and by `verl-arena eval`."""


def load_recipe(settings: Settings) -> Recipe:
    """The recipe that `arena.recipe` names, with its options checked."""
    spec = settings.arena.recipe
    kind = Recipe
    if spec.get("name") or spec.get("path"):
        kind = load_object(spec, "arena.recipe")
    if not (isinstance(kind, type) and issubclass(kind, Recipe)):
        raise ArenaError(f"arena.recipe.name: {spec['name']} is not a subclass of verl_arena.Recipe.")
    recipe = parse(kind, options_of(spec), "arena.recipe")
    recipe.settings = settings
    if seats := recipe.seats():
        recipe.settings = _with_seats(settings, seats)
    if settings.distillation and not recipe.distils:
        raise ArenaError("distillation.enabled is on, and this recipe does not query a teacher. Use +recipe=distill.")
    recipe.check()
    return recipe


def overrides(recipe: Recipe, hook: str) -> bool:
    """Tell whether the recipe has a hook of its own."""
    return getattr(getattr(recipe, hook), "__func__", None) is not getattr(Recipe, hook)


def credit_step(recipe: Recipe, step: int, episodes: Sequence[Episode]) -> None:
    """Call that hook. A reward that it has spoilt stops the run, since it is no one episode's fault."""
    if not overrides(recipe, "credit_step"):
        return
    recipe.credit_step(step, episodes)
    try:
        check_rewards(turn for episode in episodes for turn in episode.training_turns())
    except EpisodeError as error:
        raise ArenaError(f"After Recipe.credit_step: {error}") from None


def _with_seats(settings: Settings, seats: Sequence[str]) -> Settings:
    team = settings.roles
    if surplus := [name for name in team if name not in seats]:
        raise ArenaError(f"arena.roles.{surplus[0]} has no seat in this game, which has {', '.join(seats)}.")
    judges = {name: role for name, role in settings.seats.items() if role.judge}
    roles = {name: team.get(name, next(iter(team.values()))) for name in seats}
    return replace(settings, arena=replace(settings.arena, roles={**roles, **judges}))
