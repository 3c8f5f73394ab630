"""What each role should say to which prompt, and such examples from a run's successful episodes."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from verl_arena.errors import ArenaError
from verl_arena.settings.run import Settings
from verl_arena.storage.run_folder import RunFolder
from verl_arena.text.prompts import fill
from verl_arena.toolkit.tags import RESULT
from verl_arena.types.problem import Message
from verl_arena.utils.json_lines import readable_rows


@dataclass(frozen=True)
class Example:
    role: str
    messages: list[Message]
    answer: str
    """With any tool's result between its tags."""
    has_tools_shown: bool = False
    """Whether the messages explain the role's tools already."""


def from_run(run: RunFolder, settings: Settings, left_out: Counter[str]) -> Iterator[Example]:
    """Of training episodes only, so that validation stays unseen."""
    logs = sorted(run.episodes.glob("train_*.jsonl"))
    if not logs:
        raise ArenaError(f"{run.path} has no training episodes.")
    for path in logs:
        for episode in readable_rows(path, "turns", finished=True):
            for turn in _successful_turns(episode):
                seat = settings.roles.get(turn["role"])
                if seat is None:
                    left_out[f"of the {turn['role']}, who is not in this team"] += 1
                elif turn["truncated"]:
                    left_out["that were cut off"] += 1
                elif seat.tool_format != "tags" and turn.get("calls"):
                    left_out["with native tool calls"] += 1
                else:
                    yield Example(turn["role"], turn["messages"], _with_results(turn), seat.tool_format == "tags")


def _successful_turns(episode: dict[str, Any]) -> list[dict[str, Any]]:
    """A right answer's, but for one that was itself graded wrong. In a game, the winner's."""
    if payoffs := episode.get("outcomes"):
        best = max(payoffs.values())
        has_winner = best > min(payoffs.values()) if len(payoffs) > 1 else best > 0
        return [turn for turn in episode["turns"] if has_winner and payoffs.get(turn["role"]) == best]
    is_wrong = [bool(turn["grade"]) and not turn["grade"]["correct"] for turn in episode["turns"]]
    return [turn for turn, wrong in zip(episode["turns"], is_wrong, strict=True) if episode["correct"] and not wrong]


def _with_results(turn: dict[str, Any]) -> str:
    results = [fill(RESULT, {"text": call["result"]}) for call in turn.get("calls", ())]
    pieces = zip(turn.get("exchanges") or [turn["text"]], [*results, ""], strict=False)
    return "".join(said + result for said, result in pieces)
