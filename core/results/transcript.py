"""One episode in full, for a terminal."""

import itertools
import textwrap
from collections.abc import Sequence

from verl_arena.results.console import printable, table
from verl_arena.types.episode import Episode
from verl_arena.types.message import Message, spelled_out
from verl_arena.types.turn import Grade, Turn

CREDIT_HEADER = ["role", "tokens", "reward", "components", "notes"]


def for_terminal(text: str) -> str:
    """Someone's text with its lines, and nothing else that a terminal would act on."""
    return "".join(mark if mark.isprintable() or mark in "\n\t" else ascii(mark)[1:-1] for mark in text)


def chat_text(messages: Sequence[Message]) -> str:
    return "\n".join(f"[{message['role']}] {spelled_out(message)}" for message in messages)


def turn_text(turn: Turn, prompt: str, label: str | None = None) -> str:
    parts = [f"== {turn.role} ({label or turn.policy}) ==", _block("prompt", prompt)]
    if turn.cut_tokens:
        parts.append(f"{turn.cut_tokens} tokens of other roles' text were cut from it.")
    for said, call in zip(turn.exchanges or [turn.text], [*turn.calls, None], strict=False):
        if said or not (call or turn.tool_calls):
            parts.append(_block("answer", said))
        if call:
            parts.append(_block(f"call of {printable(call.name)} with {printable(call.argument)}", call.result))
    for function in (call["function"] for call in turn.tool_calls):
        parts.append(_block(f"call of {printable(function['name'])}, returned to the caller", function["arguments"]))
    if turn.truncated:
        parts.append(f"It was cut off after {turn.tokens} tokens.")
    return "\n".join(parts) + "\n"


def verdict_text(episode: Episode) -> str:
    ending = f" ({episode.ending})" if episode.ending else ""
    if episode.outcomes:
        payoffs = ", ".join(f"{role} {payoff:+g}" for role, payoff in episode.outcomes.items())
        lines = [f"payoffs   {payoffs}{ending}"]
    else:
        lines = [f"result    {_graded(episode.grade)}{ending}"]
        if episode.final.text and episode.final not in episode.turns:
            lines.append(f"answer    {printable(episode.final.text):.200}")
        if episode.problem.answer is not None:
            lines.append(f"expected  {printable(str(episode.problem.answer)):.200}")
        if details := episode.grade.details:
            lines.append("details   " + ", ".join(f"{name} {printable(str(own)):.60}" for name, own in details.items()))
    cost = episode.cost
    lines.append(
        f"cost      {cost['generations']} generations and {cost['tokens']} tokens, including replays and judges"
    )
    rows = [CREDIT_HEADER, *map(credit_row, episode.turns)]
    return "\n".join([*lines, "", table(rows)])


def credit_row(turn: Turn) -> list[str]:
    parts = ", ".join(f"{name} {value:+.3g}" for name, value in turn.parts.items())
    remarks = [_graded(turn.grade)] if turn.grade else []
    remarks += [
        name if value is True else f"{name} {_short(value)}" for name, value in turn.notes.items() if value is not False
    ]
    if turn.token_rewards and turn.tokens:
        sampled = itertools.compress(turn.token_rewards, turn.mask)
        remarks.append(f"token rewards {sum(sampled) / turn.tokens:+.3g} on average")
    reward = "-" if turn.reward is None else f"{turn.reward:+.3f}"
    return [turn.role, str(turn.tokens), reward, parts, printable(", ".join(remarks))]


def _short(note: object) -> object:
    return round(note, 4) if isinstance(note, float) else note


def _graded(grade: Grade) -> str:
    if grade.score is None:
        return "unscored"
    return f"score {grade.score:g}" if grade.correct is None else f"{verdict(grade)}, score {grade.score:g}"


def verdict(grade: Grade) -> str:
    if grade.correct is None:
        return "scored"
    return "correct" if grade.correct else "wrong"


def _block(title: str, text: str) -> str:
    return f"{title}:\n" + textwrap.indent(for_terminal(text).rstrip("\n") or "(no text)", "  | ", lambda line: True)
