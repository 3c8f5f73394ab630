"""What each role should say to which prompt, from a file of chats or from a run's successful episodes."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from verl_arena.data.cells import cell
from verl_arena.data.columns import expected_names, fold
from verl_arena.data.folders import local_tables
from verl_arena.data.rows import to_problems
from verl_arena.errors import ArenaError
from verl_arena.problem import Message
from verl_arena.settings import Columns, Settings
from verl_arena.storage.run_folder import RunFolder
from verl_arena.text.prompts import fill, messages_for, template_fields
from verl_arena.toolkit.tags import RESULT
from verl_arena.utils.json_lines import readable_rows
from verl_arena.utils.validation import suggest


@dataclass(frozen=True)
class Example:
    role: str
    messages: list[Message]
    answer: str
    """With any tool's result between its tags."""
    has_tools_shown: bool = False
    """Whether the messages explain the role's tools already."""


def from_file(spec: str, settings: Settings) -> Iterator[Example]:
    """A row's question goes into its role's template, and other columns fill the template's other fields."""
    roles = list(settings.roles)
    for table in local_tables(spec, expected_names(Columns()) | {"role"}):
        rows = {f"{table.name}, {place}": row for place, row in table.rows}
        again = replace(table, rows=[(place.rpartition(", ")[2], row) for place, row in rows.items()])
        names = set(map(fold, table.columns))
        if "role" not in names and len(roles) > 1:
            raise ArenaError(f"{table.name} needs a column `role`, with one of {', '.join(roles)} in each row.")
        text = "input" if "input" in names else None
        for problem in to_problems(again, Columns(text, options="none")):
            row = rows[problem.place]
            role = str(cell(row, "role") or "").strip() if "role" in names else roles[0]
            if role not in roles:
                raise ArenaError(
                    f"{problem.place}: the role {role!r} is not one of {', '.join(roles)}.{suggest(role, roles)}"
                )
            wanted = template_fields(settings.roles[role].prompt) - {"input", "problem"}
            fields = {name: str(cell(row, name)) for name in wanted if cell(row, name) is not None}
            if missing := sorted(
                name for name in wanted - fields.keys() if f"\\boxed{{{name}}}" not in settings.roles[role].prompt
            ):
                raise ArenaError(
                    f"{problem.place}: the {role}'s prompt has {{{missing[0]}}}. Add a column of that name."
                )
            if text and cell(row, "problem") and "problem" in template_fields(settings.roles[role].prompt):
                fields["problem"] = str(cell(row, "problem"))
            yield Example(role, messages_for(role, settings.roles[role], problem, None, fields), str(problem.answer))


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
