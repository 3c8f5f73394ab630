"""What a script of tests needs from the program, and how it is to be run.

All of it follows from the gold alone, so a program has no say in which names are its own.
"""

import ast
import builtins
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DEFINITIONS = (*_FUNCTIONS, ast.ClassDef)
_RUNNER_CALLS = ("unittest.main", "pytest.main")
_RECORD_METHODS = ("__init__", "__eq__", "__hash__", "__lt__")
_LIBRARIES = {name: name for name in (*sys.stdlib_module_names, "numpy", "pytest")} | {"np": "numpy"}
# The bridge carries what is printed, and a test's own module is not the program's.
_NOT_REPEATED = ("sys.stdout", "sys.stderr", "sys.stdin", "builtins.input", "builtins.print")


@dataclass(frozen=True)
class Plan:
    code: str
    """The script, without its calls of a test runner's `main`."""
    before: str
    """Runs before the script, in the tests' process."""
    shared: str
    """Runs before the program, in its process: the prompt, and the script's record classes such as `ListNode`."""
    entry_point: str | None
    wanted: list[str]
    """The names that the script needs from the program. Those that are classes have their operators tested."""
    replaced: list[str]
    """The entry point and the prompt's unfinished definitions, which are the program's although the prompt has them."""
    first_call: str | None
    """What is under test if the script wants no other name: its function has one that is taken, such as `sum`."""
    has_check: bool
    """Whether the script defines a `check` and leaves it to be called."""
    runner: str | None
    """`pytest` or `unittest`, if the script defines tests and leaves them to be run."""
    functions: list[str]
    """The tests that are outside `TestCase` classes."""
    helpers: list[str]
    """Names that pytest would take for tests, and must not run."""
    patched: list[str]
    """The attributes of libraries that the script patches."""
    seeded: list[str]
    """The `seed` functions of libraries that the script calls."""
    asserts: bool
    """Whether any code that will be run can fail a program."""
    last_assertions: list[tuple[int, int]]
    """The line of each `with`, and the line of the last assertion in its block."""
    reads_logs: bool
    imports_pytest: bool
    packages: list[str]
    """The packages outside the standard library that the script or its prompt imports come what may."""


def plan_script(code: str, before: str = "", entry_point: str | None = None) -> Plan:
    """Raises SyntaxError or ValueError if a part is not Python."""
    script, prompt = _parse(code), _parse(before)
    if any(f"{call}(" in code for call in _RUNNER_CALLS):
        code = ast.unparse(_WithoutRunnerCalls().visit(script))
        script = _parse(code)
    nodes = _walk(script)
    statements = list(_outermost(script.body))
    definitions = {node.name: node for node in statements if isinstance(node, _DEFINITIONS)}
    running = [node for node in statements if not isinstance(node, _DEFINITIONS)]
    own_imports = _imports(nodes)
    cases = [node for node in definitions.values() if _is_test_case(node, definitions, own_imports)]
    named_like_tests = [node for node in definitions.values() if _is_named_like_a_test(node) and node not in cases]
    checks = [definitions["check"]] if isinstance(definitions.get("check"), _FUNCTIONS) else []
    # What the script or another test calls is a helper.
    used = _used_by([*running, *cases, *named_like_tests, *checks], definitions)
    tests = [node for node in named_like_tests if node.name not in used or isinstance(node, ast.ClassDef)]
    has_check = bool(checks) and "check" not in used

    free = _free_names(nodes)
    in_prompt = _bound_names(ast.walk(prompt))
    unimported = _unimported_libraries(nodes, free - in_prompt)
    imports = own_imports | _imports(ast.walk(prompt)) | unimported
    imported = _imported_from_solution(nodes, own_imports)
    replaced = {node.name for node in prompt.body if isinstance(node, _DEFINITIONS) and _is_unfinished(node)}
    entry = _free_names(_walk(_parse(entry_point or "")))
    replaced |= entry
    given = {*vars(builtins), *in_prompt, *unimported} - replaced
    is_named = bool(entry_point or imported or has_check)
    imports_pytest = any(path.split(".")[0] == "pytest" for path in imports.values())
    runner = None
    if tests or cases:
        # pytest takes three times as long to start.
        has_hooks = any(name.startswith(("setup", "teardown", "pytest")) for name in definitions)
        runner = "pytest" if imports_pytest or has_hooks or not all(map(_is_bare_function, tests)) else "unittest"
    called = {_in_full(path, imports) for path in _called(nodes)}
    will_run = [*running, *cases, *tests, *checks, *(definitions[name] for name in used & set(definitions))]
    return Plan(
        code=code,
        before="\n".join([before, *(f"import {path} as {name}" for name, path in unimported.items())]),
        shared="\n".join([before, *_record_classes(script)]),
        entry_point=entry_point,
        wanted=sorted((free - given) | imported | entry),
        replaced=sorted(replaced),
        first_call=None if is_named else _first_call(nodes, free),
        has_check=has_check,
        runner=runner,
        functions=[node.name for node in tests],
        helpers=sorted((used | imported | in_prompt) - {node.name for node in tests + cases}),
        patched=sorted(set(_patched(nodes, imports)) - set(_NOT_REPEATED)),
        seeded=sorted(called & {"random.seed", "numpy.random.seed"}),
        asserts=any(map(_is_assertion, _walk(*will_run))),
        last_assertions=list(_last_assertions(nodes)),
        reads_logs=any(word in code for word in ("assertLogs", "assertNoLogs", "caplog")),
        imports_pytest=imports_pytest,
        packages=_packages([*prompt.body, *script.body]),
    )


def _parse(code: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of escapes in the data's strings.
        return ast.parse(code)


def _walk(*roots: ast.AST) -> list[ast.AST]:
    """Return these nodes and all that they hold."""
    return [node for root in roots for node in ast.walk(root)]


class _WithoutRunnerCalls(ast.NodeTransformer):
    """A runner's own `main` would read the command line and exit. A status of 0 takes its place."""

    def visit_Call(self, node: ast.Call) -> ast.AST:
        return ast.Constant(0) if _dotted(node.func) in _RUNNER_CALLS else self.generic_visit(node)


def _dotted(node: ast.AST) -> str:
    """Return `a.b.c` for that expression, and an empty text for any other."""
    if isinstance(node, ast.Attribute):
        owner = _dotted(node.value)
        return owner and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _outermost(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yield the parts of the script that are in no function or class, looking inside `if` and `try`."""
    for node in nodes:
        if isinstance(node, ast.If | ast.Try | ast.ExceptHandler):
            yield from _outermost(ast.iter_child_nodes(node))
        else:
            yield node


def _is_test_case(node: ast.AST, definitions: Mapping[str, ast.AST], imports: dict[str, str]) -> bool:
    if not isinstance(node, ast.ClassDef):
        return False
    others = {name: other for name, other in definitions.items() if name != node.name}
    bases = [_dotted(base) for base in node.bases]
    if any(imports.get(base, base).endswith("TestCase") for base in bases):
        return True
    return any(_is_test_case(others[base], others, imports) for base in bases if base in others)


def _is_named_like_a_test(node: ast.stmt) -> bool:
    if isinstance(node, ast.ClassDef):
        return node.name.startswith("Test") and any(map(_is_named_like_a_test, node.body))
    return isinstance(node, _FUNCTIONS) and node.name.startswith("test")


def _is_bare_function(node: ast.stmt) -> bool:
    """Whether calling it with no arguments is all that pytest would do."""
    if not isinstance(node, ast.FunctionDef) or node.decorator_list or ast.unparse(node.args):
        return False
    return not any(isinstance(inner, ast.Yield | ast.YieldFrom) for inner in ast.walk(node))


def _is_assertion(node: ast.AST) -> bool:
    name = getattr(node, "attr", None) or getattr(node, "id", "")
    return isinstance(node, ast.Assert | ast.Raise) or name.startswith("assert") or name in ("raises", "fail", "warns")


def _last_assertions(nodes: list[ast.AST]) -> Iterator[tuple[int, int]]:
    for block in (node for node in nodes if isinstance(node, ast.With | ast.AsyncWith)):
        inside = _walk(*block.body)
        # `assert False` only marks a line that must not be reached.
        checks = [node for node in inside if isinstance(node, ast.Assert) and not isinstance(node.test, ast.Constant)]
        calls = [node for node in inside if isinstance(node, ast.Attribute) and node.attr.startswith("assert")]
        last = max((getattr(node, "end_lineno", 0) for node in (*checks, *calls)), default=0)
        yield from ((line, last) for line in range(block.lineno, block.items[-1].context_expr.lineno + 1))


def _used_by(roots: list[ast.AST], definitions: Mapping[str, ast.AST]) -> set[str]:
    """Return the names that these statements use, themselves or through the definitions that they use."""
    used: set[str] = set()
    waiting = list(roots)
    while waiting:
        root = waiting.pop()
        names = {node.id for node in ast.walk(root) if isinstance(node, ast.Name)} - {getattr(root, "name", "")}
        waiting += [definitions[name] for name in names - used if name in definitions]
        used |= names
    return used


def _bound_names(nodes: Iterable[ast.AST]) -> set[str]:
    names = set()
    for node in nodes:
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.split(".")[0])
        elif isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(node, (*_DEFINITIONS, ast.ExceptHandler)) and node.name:
            names.add(node.name)
    return names


def _free_names(nodes: list[ast.AST]) -> set[str]:
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    return names - _bound_names(nodes) - {"__name__", "__file__"}


def _unimported_libraries(nodes: list[ast.AST], free: set[str]) -> dict[str, str]:
    """MBPP's asserts use `math.isclose`, and leave the import to the program. They get the real module."""
    owners = {_dotted(node.value) for node in nodes if isinstance(node, ast.Attribute)}
    return {name: _LIBRARIES[name] for name in sorted(free & owners - _called(nodes)) if name in _LIBRARIES}


def _imports(nodes: Iterable[ast.AST]) -> dict[str, str]:
    """Return the dotted path of each imported name."""
    paths = {}
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                package = alias.name.split(".")[0]
                paths[alias.asname or package] = alias.name if alias.asname else package
        elif isinstance(node, ast.ImportFrom):
            paths |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
    return paths


def _packages(statements: Iterable[ast.stmt]) -> list[str]:
    imported = {path.split(".")[0] for path in _imports(statements).values()}
    return sorted(imported - {*sys.stdlib_module_names, "solution"})


def _imported_from_solution(nodes: list[ast.AST], imports: dict[str, str]) -> set[str]:
    paths = [*imports.values(), *(_in_full(_dotted(node), imports) for node in nodes)]
    return {path.split(".")[1] for path in paths if path.startswith("solution.")} - {"*"}


def _first_call(nodes: list[ast.AST], free: set[str]) -> str | None:
    """Return the free name whose call ends first, which is the innermost one in the first test."""
    calls = [node for node in nodes if isinstance(node, ast.Call) and _dotted(node.func) in free]
    tested = [inner for node in nodes if isinstance(node, ast.Assert) for inner in ast.walk(node) if inner in calls]
    first = min(tested or calls, key=lambda call: (call.end_lineno, call.end_col_offset), default=None)
    return _dotted(first.func) if first else None


def _is_unfinished(definition: ast.AST) -> bool:
    """Whether a function, or a method of a class, has no body yet."""

    def does_nothing(statement: ast.stmt) -> bool:
        is_constant = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
        return is_constant or isinstance(statement, ast.Pass | ast.Raise | ast.Import | ast.ImportFrom)

    return any(isinstance(node, _FUNCTIONS) and all(map(does_nothing, node.body)) for node in ast.walk(definition))


def _record_classes(script: ast.Module) -> Iterator[str]:
    """Yield the classes that only hold what they are given. A program may use them without defining them."""
    for node in script.body:
        if not isinstance(node, ast.ClassDef) or any(_dotted(base) != "object" for base in node.bases):
            continue
        decorators = {_dotted(getattr(decorator, "func", decorator)) for decorator in node.decorator_list}
        if decorators <= {"dataclass", "dataclasses.dataclass"} and all(map(_is_record_member, node.body)):
            imports = "import dataclasses; from dataclasses import dataclass, field" if decorators else ""
            source = f"from __future__ import annotations\n{imports}\n{ast.unparse(node)}"
            yield f"exec({source!r})"


def _is_record_member(member: ast.stmt) -> bool:
    """Whether it is a docstring, a field or a standard method, and holds nothing that could be an expected value."""
    if isinstance(member, ast.FunctionDef) and member.name in ("__repr__", "__str__"):
        return True
    if isinstance(member, ast.FunctionDef) and member.name in _RECORD_METHODS:
        defaults, body = member.args.defaults, member.body[bool(ast.get_docstring(member)) :]
    elif isinstance(member, ast.AnnAssign):
        defaults, body = [member.value] if member.value else [], []
    else:
        return isinstance(member, ast.Expr)
    nodes = _walk(*defaults, *body)
    is_blank = all(node.value in (None, 0, 1, "") for node in nodes if isinstance(node, ast.Constant))
    needed = _free_names(_walk(*defaults))
    return is_blank and needed <= {"field", "dataclasses", *vars(builtins)}


def _in_full(path: str, imports: dict[str, str]) -> str:
    first, dot, rest = path.partition(".")
    return f"{imports[first]}{dot}{rest}" if first in imports else ""


def _called(nodes: list[ast.AST]) -> set[str]:
    return {_dotted(node.func) for node in nodes if isinstance(node, ast.Call)}


def _patched(nodes: list[ast.AST], imports: dict[str, str]) -> Iterator[str]:
    """Yield the targets of `patch`, `patch.object`, `monkeypatch.setattr` and assignments that are in libraries."""
    for node in nodes:
        target = ""
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            target = _in_full(_dotted(node), imports)
        elif isinstance(node, ast.Call) and _dotted(node.func).endswith(("patch", "patch.object", "setattr")):
            texts = [getattr(argument, "value", None) for argument in node.args[:2]]
            if texts and isinstance(texts[0], str):
                target = texts[0]
            elif len(texts) == 2 and isinstance(texts[1], str):
                target = f"{_in_full(_dotted(node.args[0]), imports)}.{texts[1]}"
        if "." in target and target.split(".")[0] in _LIBRARIES:
            yield target
