"""A failure is blamed on its first harmful message, and yields preference pairs. As a rule, it follows `shared`."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from verl_arena.credit.judges import ERROR, REPAIR, Judge, Question
from verl_arena.credit.shared import credit
from verl_arena.rollout.memo import OverBudget
from verl_arena.rollout.play import Play
from verl_arena.types.episode import Pair
from verl_arena.types.message import spelled_out
from verl_arena.types.turn import Turn
from verl_arena.utils.validation import NonNegative, Strict

__all__ = ["Blame", "credit", "find_first_error"]


async def find_first_error(count: int, has_error: Callable[[int], Awaitable[bool]]) -> int | None:
    """The index of the first harmful message of `count`, or None, in at most `ceil(log2(count + 1))` questions.

    `has_error(n)` says whether the first n messages hold an error. The result is exact if that never turns false again.
    """
    low, high = 0, count
    while low < high:
        middle = (low + high) // 2
        if await has_error(middle + 1):
            high = middle
        else:
            low = middle + 1
    return low if low < count else None


@dataclass(frozen=True)
class Blame(Strict):
    """`arena.credit.blame`, which follows any rule."""

    judge: Judge
    """The judge that decides whether the turns so far contain an error.

    It has no default, because blame harms training when the judge is poor.
    """
    repair_judge: Judge | None = None
    """The judge that decides whether a turn repairs an earlier error. Without it, repairs are not searched for."""
    resamples: NonNegative = 4
    """The maximum number of times a turn is resampled to find the other answer of its preference pair."""
    only: bool = False
    """If true, an episode with an incorrect answer is trained on only through its preference pairs.

    A correct turn before the error is then never penalized.
    """

    async def apply(self, play: Play) -> None:
        if not play.episode.grade.failed:
            return
        try:
            await self._make_pairs(play)
        except OverBudget:
            play.count(unfinished_blames=1)
        if self.only:
            for turn in play.episode.turns:
                turn.trainable, turn.reward, turn.parts = False, None, {}

    async def _make_pairs(self, play: Play) -> None:
        episode = play.episode
        first = await self._find(play)
        if first is None:
            return
        culprit = episode.turns[first]
        culprit.notes["first_error"] = True
        episode.stats |= {f"blame/role/{role}": role == culprit.role for role in play.settings.roles}
        if better := await self._resample(play, episode.turns[: first + 1], self.judge, ERROR):
            _add_pair(play, "first_error", better, culprit)
        if self.repair_judge:
            await self._mark_repairs(play, first, self.repair_judge)
        episode.stats["blame/repairs"] = sum("repair" in turn.notes for turn in episode.turns)

    async def _find(self, play: Play) -> int | None:
        """The index of the first harmful turn. After a question without an answer, nobody is blamed."""
        turns = play.episode.turns
        verdicts: list[int | None] = []

        async def has_error(length: int) -> bool:
            if None not in verdicts:
                verdicts.append(await self.judge.answer(ERROR, play, turns[:length]))
            return bool(verdicts[-1])

        first = await find_first_error(len(turns), has_error)
        if None in verdicts:
            first = None
        play.episode.stats |= {"blame/questions": len(verdicts), "blame/found": first is not None}
        return first

    async def _mark_repairs(self, play: Play, first: int, judge: Judge) -> None:
        turns = play.episode.turns
        for index in range(first + 1, len(turns)):
            prefix = turns[: index + 1]
            if not await judge.answer(REPAIR, play, prefix):
                continue
            repair = turns[index]
            if worse := await self._resample(play, prefix, judge, REPAIR):
                _add_pair(play, "repair", repair, worse)
            repair.notes["repair"] = True
            # It leaves its role's group, where the team's failure would count against it.
            repair.trainable = False

    async def _resample(self, play: Play, prefix: Sequence[Turn], judge: Judge, question: Question) -> Turn | None:
        """Another last message, for which the judge answers no."""
        *history, turn = prefix
        if not turn.trainable:
            return None
        for draw in range(1, self.resamples + 1):
            other = await play.resample(turn, draw)
            is_other = spelled_out(other.message) != spelled_out(turn.message)
            if is_other and await judge.answer(question, play, [*history, other]) == 0:
                return other
        return None


def _add_pair(play: Play, kind: str, chosen: Turn, rejected: Turn) -> None:
    group = f"{play.problem.id}/pair/{play.sample}/{len(play.episode.pairs)}"
    sides = [replace(turn, group=group, trainable=True, notes={}) for turn in (chosen, rejected)]
    for turn, preferred in zip(sides, (1.0, 0.0), strict=True):
        turn.pay(preferred=preferred)
    play.episode.pairs.append(Pair(kind, *sides))
