"""Agon's workflow, credit and figures, put together."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from verl_arena import ArenaError, Episode, Play, Problem, Recipe, Team, Turn, template_fields
from verl_arena.recipes.agon.rewards import Weights, challenge_reward, draft_reward, format_score
from verl_arena.recipes.agon.summary import is_visible, same_answer, stated_answer, summarize
from verl_arena.rollout_workers.cascade import draft_then_challenge, side_by_side


@dataclass
class Agon(Recipe):
    weights: Weights = Weights()
    """The weights of the terms in the drafter's and the challenger's rewards."""
    hide: Literal["everywhere", "statement"] = "everywhere"
    """How the draft's answer is hidden from the challenger.

    `statement` removes the final answer, and `everywhere` also masks every other mention of its value.
    """
    exchange: bool = True
    """Whether the challenger sees a summary of the draft.

    If false, it sees no draft, and all challenges on a problem are scored against one hidden draft.
    """

    def check(self) -> None:
        settings = self.settings
        settings.require_right_answers("Agon")
        if set(settings.roles) != {"drafter", "challenger"}:
            raise ArenaError(f"arena.roles: Agon has a drafter and a challenger, not {', '.join(settings.roles)}.")
        if self.exchange != ("summary" in template_fields(settings.roles["challenger"].prompt)):
            raise ArenaError(
                "arena.roles.challenger.prompt must hold {summary} exactly when arena.recipe.exchange is on."
            )

    async def workflow(self, problem: Problem, team: Team) -> Turn:
        if not self.exchange:
            return await side_by_side(problem, team)
        return await draft_then_challenge(problem, team, functools.partial(summarize, hide=self.hide))

    async def measure(self, play: Play) -> None:
        draft, challenge = _pair(play.episode)
        stats = play.episode.stats
        answer = stated_answer(draft.text)
        drafted, challenged = await play.grade(draft), await play.grade(challenge)
        if self.exchange and answer is not None:
            stats["agon/leak_rate"] = is_visible(answer, summarize(draft.text, self.hide))
        if drafted.score is None or challenged.score is None:
            return
        if drafted.correct:
            stats["agon/regression_rate"] = not challenged.correct
        else:
            stats["agon/conversion_rate"] = bool(challenged.correct)
            if answer is not None:
                stats["agon/copy_rate"] = same_answer(answer, stated_answer(challenge.text))

    def measure_validation(self, episodes: Sequence[Episode]) -> dict[str, float]:
        """Both policies draft with the same seeds, so equal ones fail on the same problems at any temperature."""
        failures = _failures_of_drafters(episodes)
        both, either = sum(map(all, failures)), sum(map(any, failures))
        figures = {"agon/both_fail": both / len(failures)} if failures else {}
        return figures | ({"agon/failure_overlap": both / either} if either else {})

    async def credit(self, plays: Sequence[Play]) -> None:
        for play in plays:
            draft, challenge = _pair(play.episode)
            rival_play = play if self.exchange else plays[0]
            rival = _pair(rival_play.episode)[0]
            a, b, against = await play.grade(draft), await play.grade(challenge), await rival_play.grade(rival)
            if a.score is not None:
                draft.pay(**draft_reward(self.weights, bool(a.correct), format_score(draft, a)))
            if b.score is not None and against.score is not None:
                shorter = len(challenge.ids) < len(rival.ids)
                verdicts = bool(against.correct), bool(b.correct)
                parts = challenge_reward(self.weights, *verdicts, format_score(challenge, b), shorter)
                challenge.pay(**parts)


def _pair(episode: Episode) -> tuple[Turn, Turn]:
    by_role = {turn.role: turn for turn in episode.turns}
    return by_role["drafter"], by_role["challenger"]


def _failures_of_drafters(episodes: Sequence[Episode]) -> list[list[bool]]:
    """For each sample of a problem that two policies have drafted, whether each failed."""
    found: dict[tuple[str, int], dict[str, bool]] = defaultdict(dict)
    for episode in episodes:
        for turn in episode.turns:
            if turn.role == "drafter" and turn.grade and turn.grade.score is not None:
                found[episode.problem.id, episode.sample][turn.policy] = turn.grade.failed
    return [list(failed.values()) for failed in found.values() if len(failed) == 2]
