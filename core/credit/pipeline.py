"""`arena.credit`: a rule, and the steps that may follow any rule."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from verl_arena.credit import doubly_robust, first_error, leave_one_out, message_split, shapley, shared, winner_take_all
from verl_arena.credit.first_error import Blame
from verl_arena.credit.message_split import Split
from verl_arena.errors import ArenaError
from verl_arena.play.play import Play
from verl_arena.settings import Settings
from verl_arena.utils.loading import load_async_function, options_of, with_typed_options
from verl_arena.utils.validation import Strict, parse, suggest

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


@dataclass(frozen=True)
class Steps(Strict):
    success_only: bool = False
    """Every turn of a failed episode gets 0, and the rule is not asked."""
    split: Split | None = None
    blame: Blame | None = None

    def check_judges(self, settings: Settings) -> None:
        if self.split:
            self.split.judge.check(settings, f"{KEY}.split.judge")
        if self.blame:
            self.blame.judge.check(settings, f"{KEY}.blame.judge")
        if self.blame and self.blame.repair_judge:
            self.blame.repair_judge.check(settings, f"{KEY}.blame.repair_judge")


class Crediting:
    def __init__(self, settings: Settings, default_rule: CreditRule) -> None:
        """`default_rule` is used unless `arena.credit` names one."""
        spec = dict(settings.arena.credit)
        steps = {field.name: spec.pop(field.name) for field in dataclasses.fields(Steps) if field.name in spec}
        self._default_rule = default_rule
        self._rule: Callable[[Play], Awaitable[Any]] | None
        if name := _built_in_name(spec):
            self._rule = with_typed_options(RULES[name], options_of(spec), KEY)
            if step := _IMPLIED_STEPS.get(name):
                steps[step] = steps.get(step) or {}
        else:
            self._rule = load_async_function(spec, KEY)
        self._steps = parse(Steps, steps, KEY)
        self._steps.check_judges(settings)

    async def apply(self, plays: Sequence[Play]) -> None:
        """Give rewards to the turns of one problem's episodes."""
        if not self._rule:
            await self._default_rule(plays)
        await asyncio.gather(*map(self._one, plays))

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


def _record_credits(play: Play) -> None:
    """Each role's total, where the rule has not logged it itself."""
    episode = play.episode
    for role in play.settings.roles:
        paid = [turn.reward for turn in episode.turns if turn.role == role and turn.reward is not None]
        if paid:
            episode.stats.setdefault(f"credit/{role}", sum(paid))
