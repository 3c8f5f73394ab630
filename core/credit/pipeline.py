"""`arena.credit`: a rule, and the steps that may follow any rule."""

import asyncio
import dataclasses
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Annotated, Any, Literal

from annotated_types import Ge

from verl_arena.credit import doubly_robust, first_error, leave_one_out, message_split, shapley, shared, winner_take_all
from verl_arena.credit.first_error import Blame
from verl_arena.credit.judges import Judge
from verl_arena.credit.message_split import Split
from verl_arena.credit.payments import Payments
from verl_arena.credit.shaping import mix_in_own_rewards, penalise_overlong_turns
from verl_arena.errors import ArenaError, EpisodeError
from verl_arena.rollout.game import is_finite
from verl_arena.rollout.play import Grouping, Play, attempt
from verl_arena.settings.game import GameSettings
from verl_arena.settings.run import Settings
from verl_arena.types.turn import Turn
from verl_arena.utils.loading import load_async_function, options_of, with_typed_options
from verl_arena.utils.validation import Count, Strict, parse, require_known

KEY = "arena.credit"

CreditRule = Callable[[Sequence[Play]], Awaitable[None]]
"""Sets the rewards of the turns in one problem's episodes."""

RULES: dict[str, Callable[..., Awaitable[None]]] = {
    "shared": shared.credit,
    "leave_one_out": leave_one_out.credit,
    "shapley": shapley.credit,
    "message_split": message_split.credit,
    "first_error": first_error.credit,
    "winner_take_all": winner_take_all.credit,
    "doubly_robust": doubly_robust.credit,
}
"""The built-in rules. Each takes one play, and its options."""

_IMPLIED_STEPS = {"message_split": "split", "first_error": "blame"}
_ON_PAYOFFS = ("shared", "leave_one_out")
_NEED_RIGHT_ANSWERS = ("success_only", "split", "blame")
_PAY_TURNS_APART = ("winner_take_all", "doubly_robust")
_STD_FLOORS = {"doubly_robust": 0.25}
"""An agent that is seldom chosen earns credits near 0, whose noise standardising would scale up to full size."""


@dataclass(frozen=True)
class Steps(Strict):
    success_only: bool = False
    """If true, every turn of an episode with an incorrect answer gets reward 0, and the credit rule is skipped."""
    split: Split | None = None
    """Divides each role's credit among the role's turns, according to a judge's label for each turn."""
    blame: Blame | None = None
    """Finds the first wrong turn in an episode with an incorrect answer, and builds preference pairs from it."""
    max_generations: Count = 4000
    """The maximum number of generations for one episode's replays and judges.

    At the limit, blame ends its search, and any other credit rule stops the run.
    """
    group_by: Literal["role", "turn"] | None = None
    """What forms an advantage group: a role's episodes of one problem (`role`), or its k-th turns in them (`turn`).

    Defaults to `role`, unless a built-in credit rule or branching requires `turn`.
    """
    std_floor: Annotated[float, Ge(0)] | None = None
    """A constant that GRPO adds to a group's standard deviation before dividing by it.

    Defaults to 0.25 for `doubly_robust`, and to 0 otherwise.
    """

    def check_judges(self, settings: Settings) -> None:
        if self.split:
            self.split.judge.check(settings, f"{KEY}.split.judge")
        if self.blame:
            self.blame.judge.check(settings, f"{KEY}.blame.judge")
        if self.blame and self.blame.repair_judge:
            self.blame.repair_judge.check(settings, f"{KEY}.blame.repair_judge")


class Crediting:
    def __init__(self, settings: Settings, default_rule: CreditRule | None = None) -> None:
        """`default_rule` is a recipe's own, and is used unless `arena.credit` names one."""
        spec = dict(settings.arena.credit)
        steps = {field.name: spec.pop(field.name) for field in dataclasses.fields(Steps) if field.name in spec}
        self._rule: Callable[[Play], Awaitable[Any]] | None
        self._built_in = name = _built_in_name(spec)
        if name:
            self._rule = with_typed_options(RULES[name], options_of(spec), KEY)
            if step := _IMPLIED_STEPS.get(name):
                steps[step] = steps.get(step) or {}
        else:
            self._rule = load_async_function(spec, KEY)
        self._recipe_rule = None if self._rule else default_rule
        self._adds_payments = bool(name) or not (self._rule or default_rule)
        _require_blames_judge(steps.get("blame"))
        self._steps = parse(Steps, steps, KEY)
        self._steps.check_judges(settings)
        for step in _NEED_RIGHT_ANSWERS:
            if getattr(self._steps, step):
                settings.require_right_answers(f"{KEY}.{step}")
        self._replays = _most_replays(name, getattr(self._rule, "keywords", {}), len(settings.roles))
        if self._replays > self._steps.max_generations:
            raise ArenaError(
                f"{KEY}.name={name} replays each episode {self._replays:,} times, over {KEY}.max_generations="
                f"{self._steps.max_generations}. Raise that, or lower {KEY}.exact_up_to or {KEY}.permutations."
            )

    @property
    def replayed_by(self) -> str | None:
        """The key of a built-in rule or judge that replays episodes, if any does."""
        split, blame = self._steps.split, self._steps.blame
        judges = {
            "split.judge": split and split.judge,
            "blame.judge": blame and blame.judge,
            "blame.repair_judge": blame and blame.repair_judge,
        }
        by_rollouts = (f"{KEY}.{key}" for key, judge in judges.items() if judge and not (judge.name or judge.role))
        return f"{KEY}.name={self._built_in}" if self._replays else next(by_rollouts, None)

    def cost_lines(self, episodes: int) -> list[str]:
        """For the start of a run with so many episodes a step, if the rule asks for more generations."""
        limit = self._steps.max_generations
        parts = [f"up to {self._replays:,} replays per episode"] if self._replays else []
        if self._steps.split:
            parts.append("a judge's verdict on each turn")
        if self._steps.blame:
            parts.append(f"a search for the first error of each wrong episode, judged by {self._steps.blame.judge}")
        if not parts:
            return []
        return [
            f"credit      {', '.join(parts)}; at most {limit:,} generations per episode, {limit * episodes:,} per step"
        ]

    def grouping(self, settings: Settings, game: GameSettings | None) -> Grouping:
        """Return what each turn is compared with, unless the workflow or the rule sets `turn.group`."""
        asked = self._steps.group_by
        if game and game.baseline == "state":
            if asked:
                raise ArenaError(f"{KEY}.group_by and arena.game.baseline=state both define the groups. Keep one.")
            return "state"
        needs_turns = {
            f"{KEY}.name={self._built_in}": self._built_in in _PAY_TURNS_APART,
            f"{KEY}.split": self._steps.split,
            "arena.branching": settings.arena.branching,
        }
        for key, is_set in needs_turns.items():
            if is_set and asked == "role":
                raise ArenaError(f"{key} compares a role's turns one by one, so {KEY}.group_by cannot be role.")
        return asked or ("turn" if any(needs_turns.values()) else "role")

    def check_for_game(self) -> None:
        """The rest need one score for the whole team, or a judge who reads every seat's turns."""
        if self._built_in not in (None, *_ON_PAYOFFS):
            raise ArenaError(
                f"{KEY}.name={self._built_in} needs one score for the team, and a game has a payoff for each seat. "
                f"Use {' or '.join(_ON_PAYOFFS)}, or a rule of your own that reads play.episode.outcomes."
            )
        for step in _NEED_RIGHT_ANSWERS:
            if getattr(self._steps, step):
                raise ArenaError(f"{KEY}.{step} needs an answer that is correct or wrong, and a game has none.")

    def check_for_candidates(self) -> None:
        """The rest need an episode that has come to its end."""
        keys = [f"{KEY}.{step}" for step in ("split", "blame") if getattr(self._steps, step)]
        if self._built_in not in (None, "shared"):
            keys.insert(0, f"{KEY}.name={self._built_in}")
        if keys:
            raise ArenaError(
                f"{keys[0]} needs a whole episode, and arena.branching=turn rewards each turn before the next is "
                "generated. Use arena.branching=best, which rolls out each branch to its end."
            )

    async def apply(self, plays: Sequence[Play]) -> None:
        """Give rewards to the turns of one problem's episodes.

        What the workflow has paid is added to a built-in rule's reward. Any other rule sees it, and has the last word.
        """
        complete = [play for play in plays if play.is_complete]
        payments = {play: Payments(play.episode) for play in complete}
        for play in complete:
            play.limit_generations(self._steps.max_generations)
        if self._recipe_rule and complete:
            await attempt(self._recipe_rule(complete), complete)
        await asyncio.gather(
            *(attempt(self._one(play, payments[play]), [play]) for play in complete if play.is_complete)
        )
        _pay_the_lowest(plays)

    async def _one(self, play: Play, payments: Payments) -> None:
        if self._adds_payments:
            payments.set_aside()
        blame = self._steps.blame
        if not (blame and blame.only and play.episode.grade.failed):
            await self._pay(play)
        if blame:
            await blame.apply(play)
        if not self._adds_payments and (replaced := payments.count_replaced()):
            play.count(replaced_rewards=replaced)
        mix_in_own_rewards(play)
        if self._adds_payments:
            payments.add_back()
        penalise_overlong_turns(play)
        check_rewards(play.episode.turns)
        _count_uneven(play)

    async def _pay(self, play: Play) -> None:
        if self._steps.success_only and play.episode.grade.failed:
            for turn in play.episode.turns:
                turn.pay(credit=0.0)
        elif self._rule:
            await self._rule(play)
        elif not self._recipe_rule:
            await shared.credit(play)
        if self._rule:
            _record_credits(play)
        if self._steps.split:
            await self._steps.split.apply(play)


def std_floor_of(settings: Settings) -> float:
    """Return what GRPO adds to a group's deviation before it divides by it."""
    spec = settings.arena.credit
    given = spec.get("std_floor")
    return _STD_FLOORS.get(_built_in_name(spec) or "", 0.0) if given is None else float(given)


def _require_blames_judge(blame: Any) -> None:
    if isinstance(blame, Mapping) and blame.keys() <= vars(Blame(Judge())).keys() and blame.get("judge") is None:
        raise ArenaError(
            f"Blame needs a judge that can be trusted, so name one in {KEY}.blame.judge: {{path: FILE, name: FUNCTION}}"
            ", {role: NAME} for a model, or {rollouts: 4}. The frozen base and rollouts need no setup, and gained "
            "nothing over a shared reward in our study."
        )


def _built_in_name(spec: Mapping[str, Any]) -> str | None:
    name = spec.get("name")
    if not name or spec.get("path") or "." in name:
        return None
    require_known([name], RULES, f"{KEY}.name", f"For a rule of your own, set {KEY}.path too.")
    return name


def _most_replays(rule: str | None, options: Mapping[str, Any], roles: int) -> int:
    if rule == "shapley":
        return shapley.most_replays(roles, **options)
    return roles if rule == "leave_one_out" else 0


def _paid_turns(play: Play) -> list[tuple[Turn, float]]:
    return [(turn, turn.reward) for turn in play.episode.turns if turn.reward is not None]


def _record_credits(play: Play) -> None:
    """Log each role's total, where the rule has not. Turns that are paid together count once."""
    by_role = defaultdict[str, defaultdict[str, list[float]]](lambda: defaultdict(list))
    for turn, reward in _paid_turns(play):
        by_role[turn.role][turn.seat].append(reward)
    for role, by_seat in by_role.items():
        play.episode.stats.setdefault(f"credit/{role}", sum(map(fmean, by_seat.values())))


def check_rewards(turns: Iterable[Turn]) -> None:
    """Fail an episode whose reward would spoil its whole group, or its policy's update."""
    for turn in turns:
        if not (turn.reward is None or is_finite(turn.reward)):
            message = f"The {turn.role} got the reward {turn.parts or turn.reward!r}, which is not a finite number."
            raise EpisodeError(message, "a reward that is not finite")
        if not isinstance(turn.token_rewards, list) or len(turn.token_rewards) not in (0, len(turn.ids)):
            message = f"The {turn.role}'s token_rewards must be a list of {len(turn.ids)} numbers, one for each id."
            raise EpisodeError(message, "token rewards that do not fit their turn")
        if not all(map(is_finite, turn.token_rewards)):
            message = f"One of the {turn.role}'s token_rewards is not a finite number."
            raise EpisodeError(message, "a reward that is not finite")


def _count_uneven(play: Play) -> None:
    """Count an episode that is in a group twice."""
    rewards: dict[tuple[str, str], float] = {}
    if any(rewards.setdefault((turn.group, turn.seat), reward) != reward for turn, reward in _paid_turns(play)):
        play.count(uneven_rewards=1)


def _pay_the_lowest(plays: Sequence[Play]) -> None:
    """Pay the turns of episodes that were cut short: 0, or the lowest reward in their group if a rule has paid less."""
    lowest = defaultdict[str, float](float)
    for play in plays:
        for turn, reward in _paid_turns(play) if play.is_complete else ():
            lowest[turn.group] = min(lowest[turn.group], reward)
    for play in plays:
        if not play.is_complete and not play.episode.failure:
            for turn in play.episode.turns:
                turn.pay(**{str(play.episode.ending): lowest[turn.group]})
