"""Examples from a file, whose rows are read as problems are."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from verl_arena.data.cells import cell, is_blank
from verl_arena.data.columns import CHATS, expected_names, fold, has_column, is_none, usual_names
from verl_arena.data.folders import local_tables
from verl_arena.data.rows import to_problems
from verl_arena.data.table import Placed, Table
from verl_arena.errors import ArenaError
from verl_arena.settings.arena import Columns
from verl_arena.settings.run import Settings
from verl_arena.text.prompts import messages_for, template_fields
from verl_arena.tools.warm_start.examples import Example
from verl_arena.utils.validation import suggest


def from_file(spec: str, settings: Settings) -> Iterator[Example]:
    """A row's question goes into its role's template, and other columns fill the template's other fields."""
    count = 0
    for table in local_tables(spec, expected_names(settings.arena.data.columns) | {"role"}):
        rows = [(place, row) for place, row in table.rows if not all(map(is_blank, row.values()))]
        examples: dict[str, Example] = {}
        # Each role has its own fields, and chats may share a file with questions.
        for (role, _), alike in _by_role_and_form(table, rows, list(settings.roles)).items():
            examples.update(_examples(role, replace(table, rows=alike), settings))
        count += len(rows)
        yield from (examples[place] for place, _ in rows)
    if not count:
        raise ArenaError(f"{spec} holds no examples.")


def _by_role_and_form(table: Table, rows: list[Placed], roles: list[str]) -> dict[tuple[str, bool], list[Placed]]:
    has_roles = has_column(table.columns, "role")
    if rows and not has_roles and len(roles) > 1:
        raise ArenaError(f"{table.name} needs a column `role`, with one of {', '.join(roles)} in each row.")
    groups: dict[tuple[str, bool], list[Placed]] = {}
    for place, row in rows:
        role = str(cell(row, "role") or "").strip() if has_roles else roles[0]
        if role not in roles:
            raise ArenaError(
                f"{table.name}, {place}: the role {role!r} is not one of {', '.join(roles)}.{suggest(role, roles)}"
            )
        is_chat = any(not is_blank(cell(row, name)) for name in CHATS)
        groups.setdefault((role, is_chat), []).append((place, row))
    return groups


def _examples(role: str, table: Table, settings: Settings) -> Iterator[tuple[str, Example]]:
    """Yield the example of each of one role's rows, after the row's place."""
    seat = settings.roles[role]
    filled = [name for name in table.columns if any(not is_blank(cell(row, name)) for _, row in table.rows)]
    names = _field_names(seat.prompt, filled)
    rest = [name for name in filled if fold(name) not in {"role", *map(fold, names)}]
    if not rest:
        raise ArenaError(f"{table.name}: the {role}'s rows have no question and no answer.")
    problems = to_problems(replace(table, columns=rest), _named_in(rest, settings.arena.data.columns), worked=True)
    for (place, row), problem in zip(table.rows, problems, strict=True):
        fields = {name: str(cell(row, name)) for name in names if cell(row, name) is not None}
        if missing := sorted(names - fields.keys()):
            raise ArenaError(f"{problem.place}: the {role}'s prompt has {{{missing[0]}}}. Add a column of that name.")
        messages = messages_for(role, seat, problem, None, fields)
        yield place, Example(role, messages, _text_to_learn(problem.answer, problem.place))


def _field_names(template: str, columns: Collection[str]) -> set[str]:
    """Return the template's fields that a column fills. `input` is a part of the problem, unless both have a field."""
    fields = template_fields(template)
    has_other_text = bool(usual_names("text") & set(map(fold, columns)) - {"input"})
    is_input_apart = fields >= {"problem", "input"} and has_other_text and "input" in map(fold, columns)
    latex = {name for name in fields if f"\\boxed{{{name}}}" in template}
    return fields - latex - ({"problem"} if is_input_apart else {"problem", "input"})


def _named_in(present: list[str], named: Columns) -> Columns:
    """Keep the names in `arena.data.columns` that the examples have, since the run's data may have others."""

    def kept(names: Any) -> Any:
        listed = [names] if isinstance(names, str) else names or []
        return names if all(has_column(present, name) or is_none(name) for name in listed) else None

    answer = None if is_none(named.answer) else kept(named.answer)
    return Columns(kept(named.text), answer, options=kept(named.options), system=kept(named.system))


def _text_to_learn(answer: Any, place: str) -> str:
    if isinstance(answer, list) and len(answer) == 1:
        (answer,) = answer
    if isinstance(answer, list | dict):
        raise ArenaError(
            f"{place}: the answer {answer!r:.60} is not text that can be trained on. Name another with "
            "arena.data.columns.answer."
        )
    return str(answer)
