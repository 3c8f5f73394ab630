"""What each role should say to which prompt, and such examples from a run's successful episodes."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from verl_arena.errors import ArenaError
from verl_arena.settings.run import Settings
from verl_arena.storage.episode_lines import read_episode
from verl_arena.storage.run_folder import RunFolder
from verl_arena.text.calls import RESULT
from verl_arena.text.prompts import fill
from verl_arena.types.episode import Episode
from verl_arena.types.message import Call, Message
from verl_arena.types.turn import Turn
from verl_arena.utils.json_lines import readable_rows

_TAGS = (None, "tags")
_FAULTS = ("invalid_calls", "missed_format", "unseen")


@dataclass(frozen=True)
class Example:
    role: str
    messages: list[Message]
    answer: str
    """With any tool's result between its tags."""
    has_tools_shown: bool = False
    """Whether the messages explain the role's tools already."""
    handed_back: tuple[list[dict[str, Any]], list[Call]] | None = None
    """For a turn whose caller ran the tools: their schemas, and the calls that follow `answer`."""


def from_run(run: RunFolder, settings: Settings, left_out: Counter[str]) -> Iterator[Example]:
    """Yield the successful turns of a run's training episodes. Validation stays unseen."""
    logs = sorted(run.episodes.glob("train_*.jsonl"))
    if not logs:
        raise ArenaError(f"{run.path} has no training episodes.")
    for path in logs:
        for row in readable_rows(path, "turns", finished=True):
            for turn in _successful_turns(read_episode(row)):
                seat = settings.roles.get(turn.role)
                if seat is None:
                    left_out[f"of the {turn.role}, who is not in this team"] += 1
                elif turn.truncated:
                    left_out["that were cut off"] += 1
                elif turn.notes.keys() & _FAULTS:
                    left_out["with a faulty call, in the wrong format, or that the program never got"] += 1
                elif turn.tools or turn.key:
                    yield Example(turn.role, turn.messages, turn.text, handed_back=(turn.tools, turn.tool_calls))
                elif seat.tool_format not in _TAGS and turn.calls:
                    left_out["with native tool calls"] += 1
                else:
                    yield Example(turn.role, turn.messages, _with_results(turn), seat.tool_format in _TAGS)


def _successful_turns(episode: Episode) -> list[Turn]:
    """Return the turns of a right answer that were not themselves graded wrong, or else those of the winners."""
    if episode.grade.score is not None:
        return [turn for turn in episode.turns if episode.grade.correct and (not turn.grade or turn.grade.correct)]
    rewards = episode.rewards
    best = max(rewards.values(), default=0)
    # A role that plays alone wins with any reward above 0.
    worst = min(rewards.values()) if len(rewards) > 1 else 0
    return [turn for turn in episode.turns if best > worst and rewards.get(turn.role) == best]


def _with_results(turn: Turn) -> str:
    results = [fill(RESULT, {"text": call.result}) for call in turn.calls]
    pieces = zip(turn.exchanges or [turn.text], [*results, ""], strict=False)
    return "".join(said + result for said, result in pieces)
