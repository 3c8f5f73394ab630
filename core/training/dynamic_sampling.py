"""DAPO's dynamic sampling: a step draws further problems until it has enough that can teach something."""

import math
from collections.abc import Callable, Collection, Hashable, Sequence

from verl_arena.data.order import Deck
from verl_arena.errors import ArenaError
from verl_arena.settings.arena import MOVING_BASELINE, PASS_THROUGH
from verl_arena.settings.loop import FilterGroups
from verl_arena.settings.run import Settings
from verl_arena.training.groups import sort_groups
from verl_arena.training.interfaces import Metrics
from verl_arena.types.episode import Episode
from verl_arena.types.problem import Problem
from verl_arena.types.turn import Grade, Turn
from verl_arena.utils.progress import doing

RollOut = Callable[[Sequence[Problem], int], list[Episode] | None]
"""Rolls out a step's further batch, whose number it gets. It returns None if the run may sample no more."""


class DynamicSampling:
    def __init__(
        self, options: FilterGroups, settings: Settings, problems: Sequence[Problem], size: int, seed: int | None
    ) -> None:
        """`size` is the number of problems that a step trains on, and `seed` shuffles the epochs."""
        self.drawn = 0
        """How many problems the steps so far have drawn. A checkpoint holds it."""
        self._options = options
        self._roles = settings.roles
        self._size = size
        self._deck = lambda: Deck(problems, self.drawn, seed)

    def first_batch(self) -> list[Problem]:
        """Return the first problems of the next step. They count as drawn once that is filled."""
        return self._deck().take(self._options.batch_size or self._size)

    def fill(
        self, first: Sequence[Episode], learning: Collection[str], roll_out: RollOut
    ) -> tuple[list[Episode], Metrics]:
        """Return all of a step's episodes, with those that it does not train on marked as `dropped`.

        `learning` are the policies that the step may update. Problems that a recipe has chosen are not replaced.
        """
        episodes, deck, batches = list(first), self._deck(), 1
        tried = _ids(first)
        is_drawn = [problem.id for problem in deck.take(len(tried))] == tried
        useful = self._with_signal(first, learning)
        # No batch could fill a step in which nobody learns.
        while is_drawn and learning and len(useful) < self._size and batches != self._options.max_batches:
            problems = deck.take(self._next_size(len(useful), len(tried)))
            with doing(f"batch {batches + 1}, with {len(useful)} of {self._size} problems"):
                more = roll_out(problems, batches) if problems else None
            if more is None:
                break
            episodes += more
            tried += _ids(more)
            useful += self._with_signal(more, learning)
            batches += 1
        if is_drawn:
            self.drawn = deck.position

        kept = set(useful[: self._size] if is_drawn else useful)
        for episode in episodes:
            episode.dropped = episode.problem.id not in kept
        counts = {
            "gen_batches": batches,
            "dropped_problems": len(tried) - len(useful),
            "surplus_problems": len(useful) - len(kept),
            "missing_problems": self._size - len(kept) if is_drawn and learning else 0,
        }
        return episodes, {f"count/{name}": count for name, count in counts.items()}

    def _next_size(self, useful: int, tried: int) -> int:
        """Without `data.gen_batch_size`, as many as should fill the step at the share that has been useful so far."""
        most = self._options.max_inflight * self._size
        likely = math.ceil((self._size - useful) * tried / useful) if useful else most
        return self._options.batch_size or min(likely, most)

    def _with_signal(self, episodes: Sequence[Episode], learning: Collection[str]) -> list[str]:
        """Return the problems in which some role that learns has a signal, in their order."""
        if self._options.metric:
            _require_metric(self._options.metric, episodes)
        found = set()
        problem_ids: list[str] = []
        values: list[float] = []
        groups: list[Hashable] = []
        for episode in episodes:
            paired = episode.paired_turns
            counted = set()
            for turn in episode.training_turns():
                if turn.policy not in learning or not turn.tokens:
                    continue
                if any(turn.token_rewards) and not self._options.metric:
                    found.add(episode.problem.id)
                if turn.reward is None:
                    continue
                advantage = self._roles[turn.role].advantage
                if turn in paired or advantage == MOVING_BASELINE or (advantage == PASS_THROUGH and turn.reward):
                    found.add(episode.problem.id)
                value = self._value(episode, turn, turn.reward)
                if (trajectory := (turn.group, turn.seat, value)) not in counted:
                    counted.add(trajectory)
                    problem_ids.append(episode.problem.id)
                    values.append(value)
                    groups.append((turn.policy, turn.group))
        found.update(problem_ids[row] for rows in sort_groups(values, groups).varied for row in rows)
        return [name for name in _ids(episodes) if name in found]

    def _value(self, episode: Episode, turn: Turn, reward: float) -> float:
        """A role with a reward of its own has a signal that the team's grade does not show."""
        if self._options.metric is None or self._roles[turn.role].reward:
            return reward
        return _figures(turn.grade or episode.grade).get(self._options.metric, reward)


def _require_metric(metric: str, episodes: Sequence[Episode]) -> None:
    known = dict.fromkeys(name for episode in episodes if not episode.ending for name in _figures(episode.grade))
    if known and metric not in known:
        raise ArenaError(
            f"algorithm.filter_groups.metric={metric} is not a number that the reward function returns. Choose one of "
            f"reward, {', '.join(known)}."
        )


def _figures(grade: Grade) -> dict[str, float]:
    if grade.score is None:
        return {}
    figures = {"acc": grade.correct, **grade.details, "score": grade.score}
    return {name: float(value) for name, value in figures.items() if isinstance(value, int | float)}


def _ids(episodes: Sequence[Episode]) -> list[str]:
    return list(dict.fromkeys(episode.problem.id for episode in episodes))
