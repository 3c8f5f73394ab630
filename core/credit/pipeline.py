"""`arena.credit`: a rule, and the steps that may follow any rule."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from verl_arena.credit import doubly_robust, first_error, leave_one_out, message_split, shapley, shared, winner_take_all
from verl_arena.credit.first_error import Blame
from verl_arena.credit.message_split import Split
from verl_arena.credit.payments import Payments
from verl_arena.errors import ArenaError
from verl_arena.rollout.play import Play
from verl_arena.settings.run import Settings
from verl_arena.utils.loading import load_async_function, options_of, with_typed_options
from verl_arena.utils.validation import Count, Strict, parse, suggest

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


@dataclass(frozen=True)
class Steps(Strict):
    success_only: bool = False
    """Every turn of a failed episode gets 0, and the rule is not asked."""
    split: Split | None = None
    """Shares a role's credit among its turns, by a judge's labels."""
    blame: Blame | None = None
    """Finds a failure's first error, and makes preference pairs of it."""
    max_generations: Count = 4000
    """For one episode's replays and judges. Blame ends its search there, and any other rule stops the run."""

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
        self._default_rule = default_rule
        self._rule: Callable[[Play], Awaitable[Any]] | None
        self._built_in = name = _built_in_name(spec)
        if name:
            self._rule = with_typed_options(RULES[name], options_of(spec), KEY)
            if step := _IMPLIED_STEPS.get(name):
                steps[step] = steps.get(step) or {}
        else:
            self._rule = load_async_function(spec, KEY)
        self._steps = parse(Steps, steps, KEY)
        self._steps.check_judges(settings)
        self._replays = _most_replays(name, getattr(self._rule, "keywords", {}), len(settings.roles))
        if self._replays > self._steps.max_generations:
            raise ArenaError(
                f"{KEY}.name={name} replays each episode {self._replays:,} times, over {KEY}.max_generations="
                f"{self._steps.max_generations}. Raise that, or lower {KEY}.exact_up_to or {KEY}.permutations."
            )

    def cost_lines(self, episodes: int) -> list[str]:
        """For the start of a run with so many episodes a step, if the rule asks for more generations."""
        limit = self._steps.max_generations
        parts = [f"up to {self._replays:,} replays an episode"] if self._replays else []
        if self._steps.split:
            parts.append("a judgement for each turn")
        if self._steps.blame:
            parts.append("a search through each failure")
        if not parts:
            return []
        return [
            f"credit      {', '.join(parts)}; at most {limit:,} generations an episode, {limit * episodes:,} a step"
        ]

    def check_for_game(self) -> None:
        """The rest need one score for the whole team, or a judge who reads every seat's turns."""
        if self._built_in not in (None, *_ON_PAYOFFS):
            raise ArenaError(
                f"{KEY}.name={self._built_in} needs one score for the team, and a game has a payoff for each seat. "
                f"Use {' or '.join(_ON_PAYOFFS)}, or a rule of your own that reads play.episode.outcomes."
            )
        for step in ("success_only", "split", "blame"):
            if getattr(self._steps, step):
                raise ArenaError(f"{KEY}.{step} needs an answer that is right or wrong, and a game has none.")

    async def apply(self, plays: Sequence[Play]) -> None:
        """Give rewards to the turns of one problem's episodes.

        What the workflow has paid is added to a built-in rule's reward. Any other rule sees it, and has the last word.
        """
        if any(play.episode.outcomes for play in plays):
            self.check_for_game()
        for play in plays:
            play.limit_generations(self._steps.max_generations)
        adds = bool(self._built_in) or not (self._rule or self._default_rule)
        payments = [Payments(play.episode) for play in plays]
        for own in payments if adds else ():
            own.set_aside()
        if not self._rule:
            await (self._default_rule or shared.credit_all)(plays)
        await asyncio.gather(*map(self._one, plays))
        for play, own in zip(plays, payments, strict=True):
            if adds:
                own.add_back()
            elif replaced := own.count_replaced():
                play.count(replaced_rewards=replaced)

    async def _one(self, play: Play) -> None:
        blame = self._steps.blame
        if not (blame and blame.only and play.episode.grade.failed):
            await self._pay(play)
        if blame:
            await blame.apply(play)

    async def _pay(self, play: Play) -> None:
        if self._steps.success_only and play.episode.grade.failed:
            for turn in play.episode.turns:
                turn.pay(credit=0.0)
        elif self._rule:
            await self._rule(play)
        if self._rule:
            _record_credits(play)
        if self._steps.split:
            await self._steps.split.apply(play)


def _built_in_name(spec: Mapping[str, Any]) -> str | None:
    name = spec.get("name")
    if not name or spec.get("path") or "." in name:
        return None
    if name not in RULES:
        raise ArenaError(
            f"{KEY}.name: {name!r} is not one of {', '.join(RULES)}.{suggest(name, RULES)} "
            f"For a rule of your own, set {KEY}.path too."
        )
    return name


def _most_replays(rule: str | None, options: Mapping[str, Any], roles: int) -> int:
    if rule == "shapley":
        return shapley.most_replays(roles, **options)
    return roles if rule == "leave_one_out" else 0


def _record_credits(play: Play) -> None:
    """Each role's total, where the rule has not logged it itself."""
    episode = play.episode
    for role in play.settings.roles:
        paid = [turn.reward for turn in episode.turns if turn.role == role and turn.reward is not None]
        if paid:
            episode.stats.setdefault(f"credit/{role}", fmean(paid) if episode.outcomes else sum(paid))
