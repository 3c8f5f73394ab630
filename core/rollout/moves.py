"""An answer that is held to legal moves. It is sampled a token at a time, wherever the moves that are left differ."""

import functools
import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from verl_arena.errors import EpisodeError
from verl_arena.text.chat import Chat

MAX_MOVES = 4096
_faulty = functools.partial(EpisodeError, kind="the choices given to say()")

Ids = tuple[int, ...]
Draw = Callable[[Ids, Ids], Awaitable[tuple[int, float]]]
"""Given the ids so far and those allowed next: one of them, and its log-probability among them."""


@dataclass(frozen=True)
class Fork:
    """A place in an answer at which there was a choice."""

    place: int
    allowed: Ids
    logprob: float


def checked_moves(choices: Sequence[str]) -> tuple[str, ...]:
    moves = tuple(choices)
    if not moves or not all(isinstance(move, str) and move for move in moves):
        raise _faulty(f"choices must list one or more texts, and none may be empty: {list(moves[:10])}")
    if len(set(moves)) < len(moves):
        raise _faulty(f"choices lists {next(move for move in moves if moves.count(move) > 1)!r} twice.")
    if len(moves) > MAX_MOVES:
        raise _faulty(f"{len(moves):,} choices are over the limit of {MAX_MOVES:,}.")
    return moves


class Moves:
    def __init__(self, chat: Chat, moves: Sequence[str]) -> None:
        # The end token tells "1" from the start of "10".
        self._by_ids = {(*chat.encode_text(move), chat.end_id): move for move in moves}
        if len(self._by_ids) < len(moves):
            raise _faulty(f"Two of the choices {list(moves[:10])} have the same tokens.")
        self.longest = max(map(len, self._by_ids)) - 1

    async def pick(self, draw: Draw) -> tuple[str | None, Ids, list[Fork]]:
        """A move, its ids and its forks. The move is None if a draw is not an allowed one."""
        left, forks = list(self._by_ids), list[Fork]()
        while len(left) > 1:
            said, allowed = _next_fork(left)
            token, logprob = await draw(said, allowed)
            if token not in allowed:
                return None, (*said, token), []
            forks.append(Fork(len(said), allowed, logprob))
            left = [ids for ids in left if ids[len(said)] == token]
        (ids,) = left
        chose_to_end = bool(forks) and forks[-1].place == len(ids) - 1
        return self._by_ids[ids], ids if chose_to_end else ids[:-1], forks

    async def odds(self, draw: Draw) -> dict[str, float]:
        """Each move's chance. A sampler tells only that of the token it drew, so it draws again among the rest."""

        async def among(left: list[Ids], chance: float) -> dict[str, float]:
            if len(left) == 1:
                return {self._by_ids[left[0]]: chance}
            said, allowed = _next_fork(left)
            token, logprob = await draw(said, allowed)
            taken = [ids for ids in left if ids[len(said)] == token]
            rest = [ids for ids in left if ids[len(said)] != token]
            share = min(1.0, math.exp(logprob))
            return await among(taken, chance * share) | await among(rest, chance * (1 - share))

        return await among(list(self._by_ids), 1.0)


@functools.lru_cache(maxsize=256)
def moves_of(chat: Chat, moves: tuple[str, ...]) -> Moves:
    return Moves(chat, moves)


def _next_fork(left: Sequence[Ids]) -> tuple[Ids, Ids]:
    """What several moves begin with, and the tokens that may follow."""
    place = next(place for place, tokens in enumerate(zip(*left, strict=False)) if len(set(tokens)) > 1)
    return left[0][:place], tuple(dict.fromkeys(ids[place] for ids in left))
