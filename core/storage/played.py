"""A step's episodes with all that training needs of them, for a checkpoint that is taken before they are trained on."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from verl_arena.errors import ArenaError
from verl_arena.types.episode import Choice, Episode, Pair
from verl_arena.types.match import Match
from verl_arena.types.problem import Problem
from verl_arena.types.turn import Grade, ToolCall, Turn
from verl_arena.utils.files import flush_to_disk
from verl_arena.utils.json_lines import read_uncut, write_lines

PLAYED = "next_episodes.jsonl"


def write_played(checkpoint: Path, updates: Mapping[str, int], episodes: Sequence[Episode]) -> None:
    """`updates` are the policies' counts when they were sampled."""
    try:
        write_lines(checkpoint / PLAYED, [{"updates": updates}, *map(_to_row, episodes)])
        flush_to_disk(checkpoint / PLAYED)
    except OSError as error:
        raise ArenaError(f"Could not write {checkpoint / PLAYED}: {error}.") from None


def read_played(checkpoint: Path) -> tuple[dict[str, int], list[Episode]] | None:
    if not (checkpoint / PLAYED).exists():
        return None
    try:
        head, *rows = read_uncut(checkpoint / PLAYED)
        return head["updates"], list(map(_from_row, rows))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ArenaError(f"Cannot read {checkpoint / PLAYED}: {error}. Without it, that step is played anew.") from None


def _to_row(episode: Episode) -> dict[str, Any]:
    """A turn may stand in several places, so each is written once and named by its number."""
    numbers: dict[Turn, int] = {}

    def number(turn: Turn) -> int:
        return numbers.setdefault(turn, len(numbers))

    row = _shallow(episode) | {
        "problem": asdict(episode.problem),
        "grade": asdict(episode.grade),
        "match": episode.match and asdict(episode.match),
        "turns": list(map(number, episode.turns)),
        "final": number(episode.final),
        "pairs": [[pair.kind, number(pair.chosen), number(pair.rejected)] for pair in episode.pairs],
        "choices": [_shallow(own) | {"candidates": list(map(number, own.candidates))} for own in episode.choices],
    }
    return row | {"all_turns": list(map(asdict, numbers))}


def _from_row(row: dict[str, Any]) -> Episode:
    turns = list(map(_turn, row.pop("all_turns")))
    choices = [
        Choice(**own | {"candidates": tuple(turns[n] for n in own["candidates"]), "scores": tuple(own["scores"])})
        for own in row["choices"]
    ]
    parts = {
        "problem": Problem(**row["problem"] | {"context": tuple(row["problem"]["context"])}),
        "grade": Grade(**row["grade"]),
        "match": row["match"] and Match(**row["match"]),
        "turns": [turns[n] for n in row["turns"]],
        "final": turns[row["final"]],
        "pairs": [Pair(kind, turns[chosen], turns[rejected]) for kind, chosen, rejected in row["pairs"]],
        "choices": choices,
    }
    return Episode(**row | parts)


def _turn(row: dict[str, Any]) -> Turn:
    parts: dict[str, Any] = {
        "grade": row["grade"] and Grade(**row["grade"]),
        "calls": [ToolCall(**call) for call in row["calls"]],
        "allowed": {int(place): tuple(tokens) for place, tokens in row["allowed"].items()},
    }
    return Turn(**row | parts)


def _shallow(instance: Any) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in fields(instance)}
