"""Write the manual's reference pages from the code: `python scripts/write_reference.py`."""

import ast
import dataclasses
import inspect
import itertools
import re
import textwrap
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import verl_arena
from verl_arena.credit.pipeline import Steps
from verl_arena.plugins.launch.keys.refused import ESTIMATORS, FIXED, OTHER_TRAINER, TIED
from verl_arena.recipes.agon import Agon
from verl_arena.recipes.cofi import Routing
from verl_arena.recipes.distill import DistillTeam
from verl_arena.recipes.r_zero import RZero
from verl_arena.recipes.scope import Scope
from verl_arena.results.meanings import meanings
from verl_arena.reward_fns.sandbox.options import Options
from verl_arena.settings.arena import ArenaSettings, CommandSettings

FOLDER = Path(__file__).parents[1] / "docs/reference"
NOTICE = "<!-- Written by scripts/write_reference.py. Change the code, and run it. -->"
RECIPES = {"agon": Agon, "cofi_routing": Routing, "distill_team": DistillTeam, "r_zero": RZero, "scope": Scope}
_CONSTANTS = {
    "Count": "The type of a recipe option that must be an integer of at least 1.",
    "NonNegative": "The type of a recipe option that must be an integer of at least 0.",
    "Positive": "The type of a recipe option that must be a number above 0.",
    "Share": "The type of a recipe option that must be a number from 0 to 1.",
    "CLOSE": "The marker that ends a reasoning block in `turn.text`. Other models' markers are rewritten to it.",
    "YES_OR_NO": "The `choices` to pass to `Play.verdict` for a yes-or-no question.",
}
"""Descriptions of the public names that cannot have a docstring."""
_NOT_FOR_USERS = (
    "Play.start",
    "Play.fail",
    "Play.end",
    "Play.branches",
    "Play.candidate",
    "Play.answer",
    "Play.answer_as_role",
    "Play.limit_generations",
    "Play.has_own_reward",
    "Play.grade_own",
    "Play.reward_span",
    "Settings.from_config",
    "Distillation.check_sources",
)


def pages() -> dict[str, str]:
    written = {"api.md": _api(), "keys.md": _keys(), "metrics.md": _metrics(), "refused.md": _refused()}
    return {name: "\n\n".join([*parts, NOTICE]) + "\n" for name, parts in written.items()}


def _api() -> Iterator[str]:
    yield "# Python API"
    yield (
        "Import every name on this page from `verl_arena`. The built-in workflows and reward functions are in "
        "[other public modules](../architecture.md#the-public-api). "
        "[Concepts](../concepts.md) explains episodes, roles, turns and replays."
    )
    for name in verl_arena.__all__:
        value = getattr(verl_arena, name)
        if inspect.isclass(value):
            yield from _class(value)
        elif inspect.isfunction(value):
            yield f"## `{name}`"
            yield from _function(_tree(value))
        else:
            yield f"## `{name}`"
            yield f"`{_plain(repr(value))}`"
            yield _CONSTANTS[name]


def _class(kind: type) -> Iterator[str]:
    yield f"## `{kind.__name__}`"
    yield ast.get_docstring(_tree(kind)) or ""
    fields = [f"- `{name}: {annotation}`. {text}".rstrip() for name, (annotation, text) in _fields(kind).items()]
    if fields:
        yield "\n".join(fields)
    for node in _tree(kind).body:
        is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        if is_function and not node.name.startswith("_") and f"{kind.__name__}.{node.name}" not in _NOT_FOR_USERS:
            yield f"### `{kind.__name__}.{node.name}`"
            yield from _function(node)


def _function(node: Any) -> Iterator[str]:
    arguments = re.sub(r"^self(?:, /)?(?:, )?", "", ast.unparse(node.args))
    is_property = any("property" in ast.unparse(decorator) for decorator in node.decorator_list)
    call = f"{node.name}: " if is_property else f"{node.name}({arguments}) -> "
    prefix = "async " if isinstance(node, ast.AsyncFunctionDef) else ""
    yield f"```text\n{prefix}{call}{ast.unparse(node.returns)}\n```"
    if text := ast.get_docstring(node):
        yield text


def _keys() -> Iterator[str]:
    yield "# Config keys"
    yield (
        "This page lists the config keys that verl-arena adds to [verl's keys](../configuration.md#verls-keys). "
        "A recipe's YAML file may override the defaults shown here. `NAME` stands for a name that you choose, "
        "and `rollout.` is short for `actor_rollout_ref.rollout.`."
    )
    yield (
        "Among the types, `Count` is an integer of at least 1, `NonNegative` is an integer of at least 0, `Positive` "
        "is a number above 0, `Weight` is a number of at least 0, and `Share` is a number from 0 to 1."
    )
    yield from _section("arena", ArenaSettings)
    yield from _section("arena.workflow", CommandSettings, " as a command")
    yield from _section("arena.credit", Steps)
    yield from _section("arena.reward.options.code", Options)
    for recipe, kind in RECIPES.items():
        yield from _section("arena.recipe", kind, f" of `{recipe}`")


def _section(key: str, kind: Any, whose: str = "") -> Iterator[str]:
    described = _fields(kind)
    lines, inner = [], []
    for field in dataclasses.fields(kind):
        annotation, text = described[field.name]
        own = next(_dataclasses_in(field.type), None)
        if own:
            is_named = typing.get_origin(field.type) is dict
            inner.append((f"{key}.{field.name}" + ".NAME" * is_named, own))
        default = "" if own or field.default is dataclasses.MISSING else f", default `{_as_yaml(field.default)}`"
        lines.append(f"- **`{field.name}`** ({'keys below' if own else f'`{annotation}`'}{default}). {text}".rstrip())
    yield f"## `{key}`{whose}"
    yield "\n".join(lines)
    for name, own in inner:
        yield from _section(name, own, whose)


def _metrics() -> Iterator[str]:
    yield "# Metrics"
    yield (
        "A run writes these metrics to `metrics.jsonl` and sends them to verl's loggers. A `*` stands for a name, "
        "such as that of a role or a policy. Validation metrics begin with `val/`, which replaces any `train/`, "
        "as in `val/acc` and `val/role/solver/acc`."
    )
    yield "\n".join(f"- `{pattern}`: {text}" for pattern, text in meanings().items())


def _refused() -> Iterator[str]:
    yield "# Refused keys"
    yield (
        "verl-arena supports only certain values of these [verl keys](../coming-from-verl.md). Any other value raises "
        "an error before Ray starts. The `critic.*` keys are checked only in a run that has a critic."
    )
    by_rule: dict[str, list[str]] = {}
    for key, rule in FIXED.items():
        shown = [value for value in rule.allowed if value is not None and not str(value).startswith("arena_")]
        works = " or ".join(f"`{_as_yaml(value)}`" for value in shown[: 1 if isinstance(shown[0], list) else None])
        works = "unset" if rule.allowed == (None, False) else works.replace("'", "")
        by_rule.setdefault(f"{works} | {rule.why} | {rule.instead}", []).append(f"`{key}`")
    rows = [f"| {', '.join(keys)} | {rest} |" for rest, keys in by_rule.items()]
    for key, other in TIED.items():
        rows.append(f"| `{key}` | the value of `{other}` | only `{other}` is read | Remove the key |")
    rows.append(f"| `trainer.v1.trainer_mode` | unset | {OTHER_TRAINER.why} | {OTHER_TRAINER.instead} |")
    yield "\n".join(["| Key | Supported value | Reason | What to do |", "|---|---|---|---|", *rows])
    yield "These values of `algorithm.adv_estimator` are also rejected, because turns lack an input that they need:"
    yield "\n".join(f"- `{name}` needs {need}." for name, need in ESTIMATORS.items())


def _fields(kind: type) -> dict[str, tuple[str, str]]:
    """Each attribute's annotation, and the docstring that follows it."""
    found = {}
    for base in reversed(kind.__mro__):
        if base.__module__.startswith("verl_arena"):
            for node, following in itertools.pairwise([*_tree(base).body, None]):
                if isinstance(node, ast.AnnAssign) and "ClassVar" not in ast.unparse(node.annotation):
                    text = _text_of(following)
                    found[ast.unparse(node.target)] = (_annotation(node.annotation), " ".join(text.split()))
    return found


def _text_of(node: Any) -> str:
    is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return node.value.value if is_text else ""


def _annotation(node: ast.expr) -> str:
    text = re.sub(r"^Annotated\[(\w+(?:\[.*?\])?), .*\)\]", r"\1", ast.unparse(node))
    return (
        text.replace("_Amount", "float").replace("_Whole", "int").replace("_Url", "str").replace("StrictBool", "bool")
    )


def _dataclasses_in(kind: Any) -> Iterator[Any]:
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        yield kind
    for inner in typing.get_args(kind):
        yield from _dataclasses_in(inner)


def _tree(value: Any) -> Any:
    return ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]


def _as_yaml(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_as_yaml, value))}]"
    words = {None: "null", True: "true", False: "false"}
    return words[value] if value is None or isinstance(value, bool) else str(value).replace("\n", "\\n")


def _plain(text: str) -> str:
    return text.replace("typing.", "")


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for file, page in pages().items():
        (FOLDER / file).write_text(page, encoding="utf-8")
