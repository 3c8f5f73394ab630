"""Who answers a credit rule's questions about a conversation: a user's function, a judging role, or rollouts."""

import asyncio
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from verl_arena.errors import ArenaError, EpisodeError
from verl_arena.rollout.play import Play
from verl_arena.settings.run import Settings
from verl_arena.text.prompts import fill, template_fields
from verl_arena.types.episode import Episode
from verl_arena.types.message import spelled_out
from verl_arena.types.turn import Grade, Turn
from verl_arena.utils.loading import load_object
from verl_arena.utils.threads import call_user
from verl_arena.utils.validation import Count, Strict

TRANSCRIPT = "Problem: {problem}\n\nThe team's messages so far:\n\n{transcript}\n\n"


@dataclass(frozen=True)
class Question:
    """About a conversation up to some message."""

    prompt: str
    answers: Mapping[str, int]
    """The words that a judging role may say, and what each counts as."""


ERROR = Question(
    TRANSCRIPT + "Does any of these messages hold an error, even one that was put right later? Answer Yes or No.",
    {"Yes": 1, "No": 0},
)
REPAIR = Question(
    TRANSCRIPT + "Does the last message point out or put right an error in an earlier one? Answer Yes or No.",
    {"Yes": 1, "No": 0},
)
LABEL = Question(
    TRANSCRIPT + "Judge the last message. Answer Good if it helps, Bad if it harms or only repeats, or else Neutral.",
    {"Good": 1, "Neutral": 0, "Bad": -1},
)


@dataclass(frozen=True)
class Judge(Strict):
    """The function if one is named, else the role if one is named, else rollouts."""

    path: str | None = None
    """The Python file that defines the judge function `name`."""
    name: str | None = None
    """A sync or async function `name(problem, turns)` to use as the judge.

    It returns a boolean or a label, or None if it cannot decide.
    """
    role: str | None = None
    """A role with `judge: true` to use as the judge, if `name` is not set."""
    prompt: str | None = None
    """A template that replaces the default question to the judge role. It can use `{problem}` and `{transcript}`."""
    rollouts: Count = 4
    """The number of rollouts that continue from a turn to judge it, if neither `name` nor `role` is set."""

    def __str__(self) -> str:
        if self.name:
            return self.name.rpartition(".")[2]
        return f"the role {self.role}" if self.role else "rollouts"

    def check(self, settings: Settings, key: str) -> None:
        if self.path or self.name:
            try:
                inspect.signature(self._function(key)).bind("problem", "turns")
            except TypeError:
                raise ArenaError(f"{key}.name: {self.name} must be a function of (problem, turns).") from None
        elif self.role:
            seat = settings.seats.get(self.role)
            if not (seat and seat.judge and "input" in template_fields(seat.prompt)):
                raise ArenaError(
                    f"{key}.role: arena.roles.{self.role} needs `judge: true`, and {{input}} in its prompt."
                )

    async def answer(self, question: Question, play: Play, turns: Sequence[Turn]) -> int | None:
        """One of the question's answers, or None if the judge cannot tell."""
        if self.name:
            return await self._by_function(question, play, turns)
        if self.role:
            return await self._by_role(self.role, question, play, turns)
        if question is ERROR:
            return await self._is_hopeless(play, turns)
        if question is REPAIR:
            return await self._restores_hope(play, turns)
        return await self._sign_of_change(play, turns)

    def _function(self, key: str = "arena.credit") -> Callable[..., Any]:
        return load_object(vars(self), key)

    async def _by_function(self, question: Question, play: Play, turns: Sequence[Turn]) -> int | None:
        answer = await call_user(self._function(), play.problem, list(turns))
        if answer is None:
            return None
        allowed = list(question.answers.values())
        if answer not in allowed:
            message = f"The judge {self.name} gave {answer!r}, not one of {allowed}."
            raise EpisodeError(message, f"what the judge {self.name} returned")
        return int(answer)

    async def _by_role(self, role: str, question: Question, play: Play, turns: Sequence[Turn]) -> int | None:
        messages = [f"[{number}] {turn.role}: {spelled_out(turn.message)}" for number, turn in enumerate(turns, 1)]
        fields = {"problem": play.problem.text, "transcript": "\n\n".join(messages)}
        text = fill(self.prompt or question.prompt, fields)
        quotes = [turn.text for turn in turns]
        verdict = await play.verdict(role, list(question.answers), quotes, input=text)
        if verdict is None:
            return None
        return question.answers[verdict]

    async def _is_hopeless(self, play: Play, turns: Sequence[Turn]) -> int | None:
        """An error, by rollouts: no continuation succeeds."""
        grades = await self._continue(play, turns)
        if not grades:
            return None
        return int(not any(grade.correct for grade in grades))

    async def _restores_hope(self, play: Play, turns: Sequence[Turn]) -> int | None:
        """A repair, by rollouts: a continuation succeeds, and none did before the last turn."""
        hopeless = await self._is_hopeless(play, turns)
        if hopeless is None:
            return None
        if hopeless:
            return 0
        return await self._is_hopeless(play, turns[:-1])

    async def _sign_of_change(self, play: Play, turns: Sequence[Turn]) -> int | None:
        """A label, by rollouts: which way the last turn moves the mean score."""
        after = await self._continue(play, turns)
        if not after:
            return None
        before = await self._continue(play, turns[:-1])
        if not before:
            return None
        change = _mean_score(after) - _mean_score(before)
        if change == 0:
            return 0
        return 1 if change > 0 else -1

    async def _continue(self, play: Play, turns: Sequence[Turn]) -> list[Grade]:
        """The grades of those continuations that could be scored."""
        replays = [play.replay(after=turns, draw=draw) for draw in range(1, self.rollouts + 1)]
        # All end before one's failure is raised, so that none goes on sampling behind the episode's back.
        episodes = [_or_raise(result) for result in await asyncio.gather(*replays, return_exceptions=True)]
        return [episode.grade for episode in episodes if episode.grade.score is not None]


def _or_raise(result: Episode | BaseException) -> Episode:
    if isinstance(result, BaseException):
        raise result
    return result


def _mean_score(grades: Sequence[Grade]) -> float:
    return fmean(grade.score or 0.0 for grade in grades)
