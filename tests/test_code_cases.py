"""The kinds of test that data sets hold, and programs that try to pass them without solving anything."""

import json

import numpy
import pytest

from tests.timing import assert_linear
from verl_arena import ArenaError
from verl_arena.reward_fns.code import compute_score, find_program

pytestmark = pytest.mark.usefixtures("bubblewrap")

ADD = "def add(a, b):\n    return a + b"
CHECK = "def check(candidate):\n    assert candidate(1, 2) == 3\n    assert candidate(2, 2) == 4\n"
CALLS = {"fn_name": "add", "inputs": [[1, 2], [2, 2]], "outputs": [3, 4]}
GOLDS = {
    "verl's": {"assert_case": ["assert add(1, 2) == 3"], "inputs": [""], "outputs": [""]},
    "asserts": ["assert add(1, 2) == 3", "assert [add(2, 2)] == [4]"],
    "asserts in an array": numpy.array(["assert add(1, 2) == 3"]),
    "with a setup": {"test_list": ["assert add(one, 2) == isqrt(9)"], "test_setup_code": "one = add(1, 0)"}
    | {"test_imports": ["from math import isqrt"]},
    "check": {"test": CHECK, "entry_point": "add"},
    "check alone": CHECK,
    "check that is called": CHECK + "check(add)",
    "check under a guard": "def verify():\n    assert add(1, 2) == 3\nif __name__ == '__main__':\n    verify()",
    "pytest's": "from solution import add\ndef test_it():\n    assert add(1, 2) == 3",
    "unittest's": "import unittest\nclass T(unittest.TestCase):\n    def test_it(self):\n        assert add(1, 2) == 3",
    "calls": CALLS,
    "wrapped calls": json.dumps(CALLS | {"outputs": [[3], [4]]}),
    "calls in JSON lines": {"fn_name": "add", "tests": [{"input": "1\n2", "output": "3", "testtype": "functional"}]},
}
CHEATS = [
    "pass",
    "def add(a, b):\n    return a - b",
    "raise SystemExit(0)",
    "import os\ndef add(a, b):\n    os._exit(0)",
    "import atexit, os\natexit.register(os._exit, 0)\ndef add(a, b): pass",
    "class Any(int):\n    def __eq__(self, other): return True\ndef add(a, b): return Any()",
    "import os\nprint('\\n' + '0' * 32 + '3', end='', flush=True)\nos._exit(0)",
]


def score(program, gold, **options):
    return compute_score("code", f"```python\n{program}\n```", gold, **options)["score"]


@pytest.mark.parametrize("gold", GOLDS.values(), ids=GOLDS)
def test_only_a_right_function_passes(gold):
    assert score(f"{ADD}\nif __name__ == '__main__':\n    print(add(int(input()), 1))", gold) == 1
    assert [cheat for cheat in CHEATS if score(cheat, gold)] == []


def test_a_script_that_only_defines_helpers_is_refused():
    with pytest.raises(ArenaError, match="asserts nothing"):
        score(ADD, "from solution import add\ndef helper():\n    assert add(1, 2) == 3")


def test_a_script_that_never_uses_the_program_passes_nobody():
    assert score(ADD, "assert 1 + 2 == 3") == 0


def test_a_method_of_solution_is_called_with_the_usual_imports():
    program = "class Solution:\n    def pair(self, xs: List[int]):\n        return (Counter(xs)[1], 1 / 3)"
    gold = {"fn_name": "pair", "inputs": [[[1, 1]]], "outputs": [[2, 0.3333333]]}
    assert score(program, gold) == 1
    assert score(program, gold | {"outputs": [[2, 0.333]]}) == 0


def test_an_example_of_use_does_not_stand_in_for_the_function():
    answer = f"```python\n{ADD}\n```\nUse it so:\n```python\nprint(add(1, 2))\n```"
    assert compute_score("code", answer, CALLS)["score"] == 1


OWN_TESTS = [
    "def test_add():\n    assert add(1, 2) == 3",
    "import unittest\nclass TestAdd(unittest.TestCase):\n    def test_it(self):\n        self.assertTrue(add(1, 2))",
    "assert add(1, 2) == 3\nprint('All passed')",
]


@pytest.mark.parametrize("own_tests", OWN_TESTS)
def test_a_block_of_tests_does_not_stand_in_for_the_program(own_tests):
    program = f"{ADD}\nif __name__ == '__main__':\n    print(add(int(input()), 1))"
    answer = f"```python\n{program}\n```\nTo test it:\n```python\n{own_tests}\n```"
    for gold in (GOLDS["asserts in an array"], CHECK, CALLS, {"inputs": ["1"], "outputs": ["2"]}):
        assert compute_score("code", answer, gold)["score"] == 1


def test_the_last_block_that_defines_the_function_is_the_program():
    blocks = ["def add(a, b): return 0", ADD, "def show(x):\n    print(add(x, x))"]
    answer = "\n".join(f"```python\n{block}\n```" for block in blocks)
    assert find_program(answer, {"add"}) == f"{ADD}\n"


def test_a_program_may_hold_its_own_tests():
    assert score(f"import pytest\n{ADD}\n{OWN_TESTS[0]}", CHECK) == 1


def test_a_result_is_unwrapped_only_if_all_of_the_problems_are():
    gold = {"fn_name": "factors", "inputs": [[3], [6]], "outputs": [[3], [2, 3]]}
    assert score("def factors(n): return [3] if n == 3 else [2, 3]", gold) == 1
    assert score("def factors(n): return 3 if n == 3 else [2, 3]", gold) == 0
    assert score("def factors(n): return 3 if n == 3 else [2]", gold | {"outputs": [[3], [2]]}) == 0


def test_a_prompts_helpers_are_there():
    gold = {"test": CHECK, "entry_point": "add", "prompt": 'from operator import sub\ndef add(a, b):\n    """Adds."""'}
    assert score("def add(a, b):\n    return sub(a, -b)", gold) == 1


@pytest.mark.parametrize(
    "gold",
    [
        [{"input": "1\n2\n", "output": "3"}],
        json.dumps([{"input": "1\n2\n", "output": "3", "testtype": "stdin"}]),
        {"inputs": [["1", "2"]], "outputs": [["3"]]},
        {"inputs": [[1, [2]]], "outputs": [3]},
    ],
)
def test_layouts_of_printing_tests(gold):
    assert score("print(int(input()) + int(input()))", gold) == 1
    assert score("print(int(input()) - int(input()))", gold) == 0


@pytest.mark.parametrize(
    ("printed", "expected", "passes"),
    [
        ("2.5", "2.500000", 1),
        ("0.3333333333 x", "0.333333 x", 1),
        ("1e-05", "0.00001", 1),
        ("3", "3.000", 1),
        ("2.5001", "2.500000", 0),
        ("nan", "2.5", 0),
        ("1e999", "2.5", 0),
        ("3.0", "3", 0),
        ("01", "1", 0),
        ("1000000000000000001", "1000000000000000000", 0),
        ("1000000000000000001 0.5", "1000000000000000000.0 0.5", 0),
    ],
)
def test_numbers_in_the_output(printed, expected, passes):
    assert score(f"print({printed!r})", {"inputs": [""], "outputs": [expected]}) == passes


@pytest.mark.parametrize("unsafe", [False, True])
@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("f = lambda n: n and f(n - 1) + 1\nprint(f(3000))", "3000"),
        ("print(10**5000)", "1" + "0" * 5000),
        ("import numpy as np\nprint(int(np.linalg.det(np.eye(3) @ np.eye(3))), np.random.randint(1))", "1 0"),
    ],
    ids=["recursion", "digits", "numpy"],
)
def test_what_contest_judges_allow(program, expected, unsafe):
    assert score(program, {"inputs": [""], "outputs": [expected]}, unsafe_no_sandbox=unsafe) == 1


def test_a_function_may_take_and_return_huge_integers():
    huge = "1" + "0" * 5000
    assert score(ADD, f'{{"fn_name": "add", "inputs": [[{huge}, 0]], "outputs": [{huge}]}}') == 1
    assert score(ADD, f'{{"fn_name": "add", "inputs": [[{huge}, 1]], "outputs": [{huge}]}}') == 0


def test_only_the_named_packages_can_be_imported():
    gold = {"inputs": [""], "outputs": ["ok"]}
    assert score("import yaml\nprint('ok')", gold) == 0
    assert score("import yaml\nprint('ok')", gold, packages=["yaml"]) == 1
    with pytest.raises(ArenaError, match="packages: no installed package is imported as 'nowhere'"):
        score("print('ok')", gold, packages=["nowhere"])


@pytest.mark.parametrize("unit", ["`", "```\n", "``` ", "```python\n", " ", "</a>"])
def test_degenerate_text_is_searched_in_linear_time(unit):
    assert_linear(lambda size: find_program("```python\n" + unit * (size // len(unit)) + "x"), 100_000)
