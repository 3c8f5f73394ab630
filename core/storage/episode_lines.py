"""The one stored form of an episode, which is a line of JSON.

The episode log holds `Episode.to_json()`. A checkpoint holds the same line with what training needs added to it.
"""

import base64
from array import array
from collections.abc import Sequence
from dataclasses import asdict, fields
from typing import Any

from verl_arena.types.episode import Choice, Episode, Failure, Pair
from verl_arena.types.match import Match
from verl_arena.types.problem import Problem
from verl_arena.types.turn import Grade, ToolCall, Turn

Row = dict[str, Any]

_ARRAYS = {"prompt_ids": "i", "ids": "i", "mask": "b", "logprobs": "d", "token_rewards": "d"}
"""A turn's lists by token, with their typecodes. They are stored in base64, since JSON's numbers are far slower."""
_UNLOGGED = ("trainable", "temperature", "exchanges", "allowed", "seat", "lag", "follows")
_TURN_FIELDS = {field.name for field in fields(Turn)}


def training_row(episode: Episode) -> Row:
    """Return the log's line with the tokens, the router's choices and the turns outside `episode.turns`.

    A turn may stand in several places, so each is written once and named by its index.
    """
    row = episode.to_json()
    indices = {turn: index for index, turn in enumerate(episode.turns)}

    def index_of(turn: Turn) -> int:
        if turn not in indices:
            indices[turn] = len(row["turns"])
            row["turns"].append(turn.to_json())
        return indices[turn]

    row["own_turns"] = len(episode.turns)
    row["final"] = index_of(episode.final)
    row["pairs"] = [[pair.kind, index_of(pair.chosen), index_of(pair.rejected)] for pair in episode.pairs]
    row["candidates"] = list(map(index_of, episode.candidates))
    row["choices"] = [
        vars(choice) | {"candidates": list(map(index_of, choice.candidates))} for choice in episode.choices
    ]

    turns = list(indices)
    for turn, turn_row in zip(turns, row["turns"], strict=True):
        turn_row |= {name: getattr(turn, name) for name in (*_UNLOGGED, *_ARRAYS)}
        if "continues" in turn_row:
            del turn_row["prompt_ids"][: len(turns[turn_row["continues"]].prompt_ids)]
        for name, typecode in _ARRAYS.items():
            turn_row[name] = base64.b64encode(array(typecode, turn_row[name])).decode()
    return row


def read_episode(row: Row) -> Episode:
    """Return the episode of a line from a log or a checkpoint, of any format. A log's has no tokens or choices."""
    if "all_turns" in row:
        # Checkpoints of formats 1 to 3 had a layout of their own.
        row = row | row["grade"] | {"turns": row["all_turns"], "own_turns": len(row["turns"])}
    turns: list[Turn] = []
    for turn_row in row["turns"]:
        turns.append(_read_turn(turn_row, turns))
    if "final" in row:
        final = turns[row["final"]]
        pairs = [Pair(kind, turns[chosen], turns[rejected]) for kind, chosen, rejected in row["pairs"]]
        candidates = [turns[index] for index in row.get("candidates", ())]
    else:
        prompts = {(turn.role, turn.occurrence): {"messages": turn.messages} for turn in turns}
        candidates = [
            _read_turn(each | prompts[each["role"], each["occurrence"]]) for each in row.get("candidates", ())
        ]
        marked = (turn for turn, turn_row in zip(turns, row["turns"], strict=True) if turn_row["final"])
        final = next(marked, Turn("", row.get("answer", "")))
        pairs = [Pair(pair["kind"], _read_turn(pair["chosen"]), _read_turn(pair["rejected"])) for pair in row["pairs"]]
    return Episode(
        problem=read_problem(row["problem"]),
        sample=row["sample"],
        turns=turns[: row.get("own_turns")],
        final=final,
        grade=Grade(row["score"], row["correct"], row["details"]),
        stats=row["stats"],
        cost=row["cost"],
        choices=[_read_choice(choice, turns) for choice in row.get("choices", ())],
        pairs=pairs,
        trunk=row.get("trunk"),
        outcomes=row.get("outcomes", {}),
        ending=row.get("ending"),
        match=Match(**row["match"]) if row.get("match") else None,
        failure=Failure(**row["failure"]) if row.get("failure") else None,
        dropped=row.get("dropped", False),
        candidates=candidates,
        seating=row.get("seating", ""),
    )


def problem_row(problem: Problem) -> Row:
    row = asdict(problem)
    del row["place"]
    if not problem.file:
        del row["file"]
    return row


def read_problem(row: Row) -> Problem:
    values: Row = row | {"context": tuple(row.get("context", ()))}
    return Problem(**values)


def _read_turn(row: Row, earlier_turns: Sequence[Turn] = ()) -> Turn:
    values = {name: row[name] for name in row.keys() & _TURN_FIELDS}
    for name, typecode in _ARRAYS.items():
        if isinstance(row.get(name), str):
            values[name] = array(typecode, base64.b64decode(row[name])).tolist()
    if "mask" not in row:
        values["mask"] = [1] * row["tokens"]
    turn = Turn(**values)
    turn.grade = row["grade"] and Grade(**row["grade"])
    turn.calls = [ToolCall(**call) for call in row.get("calls", ())]
    turn.allowed = {int(position): tuple(tokens) for position, tokens in turn.allowed.items()}
    if "continues" in row:
        earlier = earlier_turns[row["continues"]]
        turn.messages = earlier.messages + turn.messages
        turn.prompt_ids = earlier.prompt_ids + turn.prompt_ids
        turn.tools = earlier.tools
        turn.share_prompt(earlier)
    return turn


def _read_choice(row: Row, turns: Sequence[Turn]) -> Choice:
    candidates = tuple(turns[index] for index in row["candidates"])
    values: Row = row | {"candidates": candidates, "scores": tuple(row["scores"])}
    return Choice(**values)
