"""Runs in the sandbox in a program's place: it loads the program, tests its functions, and prints a receipt.

It is sent as text, so it may import the standard library only. The receipt has a random mark, so a program that
exits early leaves none.
"""

import ast
import base64
import json
import os
import pickle
import re
import sys
import types
from typing import Any

_MODULE = "solution"
_GUARD = "_refuse_wildcards"
_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)
# What sites that call a function have imported already.
_PRELUDE = """
import bisect, collections, functools, heapq, itertools, math, operator, random, re, string, sys
from typing import *
from bisect import *
from collections import *
from functools import *
from heapq import *
from itertools import *
from math import ceil, comb, factorial, floor, gcd, inf, isqrt, lcm, log, log2, perm, prod, sqrt
"""


def main(packed: str) -> None:
    mark, program, case = pickle.loads(base64.b64decode(packed))
    module = sys.modules[_MODULE] = types.ModuleType(_MODULE)
    names = vars(module)
    exec(_PRELUDE if "arguments" in case else case["before"], names)
    exec(compile(program, "solution.py", "exec"), names)
    result = None
    if "arguments" in case:
        result = call(case["name"], case["arguments"], names)
    else:
        check(case, program, names)
    receipt = f"\n{mark}{json.dumps(result, default=as_json)}".encode()
    for stream in (sys.stdout, sys.__stdout__):
        if stream and not stream.closed:
            stream.flush()
    with open(1, "ab", closefd=False) as output:
        output.write(receipt)
    os._exit(0)


def call(name: str, arguments: list[Any], names: dict[str, Any]) -> Any:
    if hasattr(names.get("Solution"), name):
        return getattr(names["Solution"](), name)(*arguments)
    return names[name](*arguments)


def as_json(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else list(value)


def check(case: dict[str, Any], program: str, names: dict[str, Any]) -> None:
    """Run the script, and then those tests that it only defines."""
    script = ast.parse(case["code"])
    # A test runner's own `main` would exit.
    script.body = [node for node in script.body if not re.search(r"(?:unit|py)test\.main\(", ast.unparse(node))]
    defined = [node.name for node in script.body if isinstance(node, _DEFINITIONS)]
    running = [inner for node in script.body if not isinstance(node, _DEFINITIONS) for inner in ast.walk(node)]
    used = {node.id for node in running if isinstance(node, ast.Name)}
    unused = [name for name in defined if name not in used]
    # Before the script, whose own `check` could hide a function of that name.
    candidate = candidate_in(names, case["entry_point"], program) if "check" in unused else None
    names |= {_GUARD: refuse_wildcards, "__name__": "__main__"}
    exec(compile(ast.fix_missing_locations(Guarded().visit(script)), "tests.py", "exec"), names)

    were_tests = [run_defined(name, names[name], candidate) for name in unused]
    assert any(were_tests) or (running and not unused) or used & set(defined) or has_own_test(running)


def has_own_test(nodes: list[ast.AST]) -> bool:
    return any(isinstance(node, ast.Assert | ast.Raise) for node in nodes)


def run_defined(name: str, test: Any, candidate: Any) -> bool:
    """Whether it is a test: HumanEval's, pytest's or unittest's."""
    if name == "check":
        test(*[candidate][: test.__code__.co_argcount])
    elif isinstance(test, type) and hasattr(test, "assertEqual"):
        import unittest

        assert unittest.defaultTestLoader.loadTestsFromTestCase(test).run(unittest.TestResult()).wasSuccessful()
    elif isinstance(test, type) and name.startswith("Test"):
        for method in (method for method in dir(test) if method.startswith("test")):
            getattr(test(), method)()
    elif name.startswith("test"):
        test()
    else:
        return False
    return True


def candidate_in(names: dict[str, Any], entry_point: str | None, program: str) -> Any:
    if entry_point:
        return eval(entry_point, names)
    functions = [node.name for node in ast.parse(program).body if isinstance(node, ast.FunctionDef)]
    return names[functions[-1]] if functions else None


class Guarded(ast.NodeTransformer):
    def visit_Compare(self, node: ast.Compare) -> ast.Compare:
        self.generic_visit(node)
        sides: list[ast.expr] = [
            ast.Call(ast.Name(_GUARD, ast.Load()), [side], []) for side in (node.left, *node.comparators)
        ]
        return ast.Compare(sides[0], node.ops, sides[1:])


def refuse_wildcards(value: Any) -> Any:
    """An object that claims to equal anything would pass every `==`."""
    waiting, seen = [value], set()
    while waiting:
        item = waiting.pop()
        if type(item) in (int, float, str, bool, bytes, type(None)) or id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, list | tuple | set | frozenset | dict):
            waiting += item.values() if isinstance(item, dict) else item
        assert not any(equals(item, stranger) for stranger in (object(), -918273645, "\0?", ["\0?"]))
    return value


def equals(item: Any, stranger: Any) -> bool:
    try:
        return bool(item == stranger)
    except Exception:
        return False  # As an array, or an `__eq__` that expects its own class.
