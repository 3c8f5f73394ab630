"""The usual ways to test a function or a class. A right program passes each, and one with a bug does not."""

from textwrap import dedent
from typing import NamedTuple

import pytest

from verl_arena import ArenaError
from verl_arena.reward_fns.code import compute_score

pytestmark = pytest.mark.usefixtures("bubblewrap")


class Style(NamedTuple):
    program: str
    tests: str | dict[str, str]
    bug: tuple[str, str]
    """A text in the program, and a wrong one to put in its place."""


ADD = "def add(a, b):\n    return a + b"
SUBTRACTS = ("a + b", "a - b")
NODE = "class ListNode:\n    def __init__(self, val=0, next=None):\n        self.val, self.next = val, next\n"
WALK = "def walk(node):\n    return [node.val, *walk(node.next)] if node else []\n"

STYLES = {
    "pytest's marks, fixtures and helpers": Style(
        "def half(x):\n    if x < 0: raise ValueError('below zero')\n    print('halved', x)\n    return x / 2",
        """
        import sys, pytest
        from solution import half
        @pytest.fixture
        def three(): return 3
        @pytest.mark.parametrize("x, y", [(1, 0.5), (0.6, 0.1 + 0.2)])
        def test_values(x, y): assert half(x) == pytest.approx(y)
        class TestMore:
            def test_prints(self, three, capsys):
                half(three)
                assert capsys.readouterr().out == "halved 3\\n"
            def test_refuses(self):
                with pytest.raises(ValueError, match="below zero"): half(-1)
        @pytest.mark.xfail
        def test_known_gap(): assert half("4") == 2
        if __name__ == "__main__":
            sys.exit(pytest.main([__file__]))
        """,
        ("x < 0", "x < -1"),
    ),
    "pytest, with a function named like a test": Style(
        "def test_duplicate(xs):\n    return len(set(xs)) < len(xs)",
        "from solution import test_duplicate\ndef test_it():\n    assert test_duplicate([1, 1])",
        ("<", ">"),
    ),
    "unittest's set-up, subtests and main": Style(
        ADD,
        """
        import unittest
        from solution import *
        class Base(unittest.TestCase):
            @classmethod
            def setUpClass(cls): cls.one = add(1, 0)
        class Sums(Base):
            def test_sums(self):
                for x in range(3):
                    with self.subTest(x=x): self.assertAlmostEqual(add(x, self.one / 10), x + 0.1)
                self.assertRaises(TypeError, add, 1, "1")
        if __name__ == "__main__":
            unittest.main()
        """,
        SUBTRACTS,
    ),
    "unittest's runner, called by the script": Style(
        ADD,
        """
        import unittest
        class Sums(unittest.TestCase):
            def test_sum(self): self.assertEqual(add(1, 2), 3)
        unittest.TextTestRunner().run(unittest.defaultTestLoader.loadTestsFromTestCase(Sums))
        """,
        SUBTRACTS,
    ),
    "a TestCase under another name, in a block": Style(
        ADD,
        """
        from unittest import TestCase as Case
        from solution import add
        if __name__ == "__main__":
            class Sums(Case):
                def test_sum(self): self.assertEqual(add(1, 2), 3)
        """,
        SUBTRACTS,
    ),
    "a context manager inside another block": Style(
        """
        import contextlib
        @contextlib.contextmanager
        def noting(errors):
            try: yield
            except KeyError as error: errors.append(error.args)
        """,
        """
        import contextlib
        with contextlib.nullcontext([]) as errors:
            with noting(errors):
                {}["key"]
            assert errors == [("key",)]
        """,
        ("error.args", "error"),
    ),
    "a script that exits": Style(ADD, "import sys\nassert add(1, 2) == 3\nsys.exit(0)", SUBTRACTS),
    "a module left for the program to import": Style(ADD, "assert math.isclose(add(0.1, 0.2), 0.3)", SUBTRACTS),
    "a function named like a built-in": Style(ADD.replace("add", "sum"), "assert abs(sum(1, 2) - 3) < 1", SUBTRACTS),
    "a function named like one that the prompt imports": Style(
        "def gcd(a, b):\n    return gcd(b, a % b) if b else a",
        {"prompt": "from math import *", "test": "assert gcd(4, 6) == 2"},
        ("else a", "else b"),
    ),
    "arguments changed in place": Style(
        "def tidy(rows, seen):\n    for row in rows: row.sort()\n    seen['rows'] = rows\n    return rows[0]",
        """
        rows, seen = [[2, 1], [4, 3]], {}
        last = rows[1]
        assert tidy(rows, seen) is rows[0]
        assert last == [3, 4] and seen["rows"] is rows
        """,
        ("row.sort()", "sorted(row)"),
    ),
    "a list that both sides keep": Style(
        "class Log:\n    def __init__(self, lines): self.lines = lines\n    def add(self, x): self.lines.append(x)",
        """
        lines = []
        log = Log(lines)
        log.add(1)
        lines.append(2)
        log.add(lines)
        assert lines[:2] == [1, 2] and lines[2] is lines
        """,
        ("= lines", "= list(lines)"),
    ),
    "generators": Style(
        "def doubled(xs):\n    for x in xs:\n        if (yield 2 * x): return",
        """
        import inspect, itertools
        endless = doubled(itertools.count())
        assert inspect.isgenerator(endless)
        assert list(itertools.islice(endless, 3)) == [0, 2, 4]
        assert 4 in doubled(x for x in [1, 2])
        try: endless.send(True)
        except StopIteration: pass
        else: assert False
        """,
        ("2 * x", "x"),
    ),
    "callbacks, decorators and mocks": Style(
        """
        import functools
        def retried(function):
            @functools.wraps(function)
            def again(*args, **kwargs):
                try: return function(*args, **kwargs)
                except KeyError: return function(*args, **kwargs)
            return again
        """,
        """
        from unittest.mock import Mock
        calls = []
        @retried
        def flaky(x, by):
            calls.append(x)
            return {2: x * by}[len(calls)]
        assert flaky(3, by=2) == 6 and flaky.__name__ == "flaky"
        assert retried(len)("ab") == 2 and retried(int)("7") == 7
        mock = Mock(side_effect=[KeyError, 5])
        assert retried(mock)(1) == 5
        mock.assert_called_with(1)
        """,
        ("KeyError", "OSError"),
    ),
    "a class with state": Style(
        """
        class Stack:
            made = 0
            def __init__(self): self._items = []; Stack.made += 1
            def push(self, x): self._items.append(x)
            def __len__(self): return len(self._items)
            def __getitem__(self, i): return self._items[i]
            def __contains__(self, x): return x in self._items
            def __enter__(self): return self
            def __exit__(self, kind, error, traceback): self._items.clear(); return kind is KeyError
            def __repr__(self): return f"Stack({self._items})"
            @property
            def top(self): return self._items[-1]
        """,
        """
        import copy
        with Stack() as stack:
            assert not stack and type(stack) is Stack and not callable(stack)
            stack.push(1); stack.push(2)
            assert (stack.top, len(stack), list(stack), repr(stack)) == (2, 2, [1, 2], "Stack([1, 2])")
            assert 2 in stack and 3 not in stack and vars(stack) == {"_items": [1, 2]}
            kept = copy.deepcopy(stack)
            raise KeyError
        assert len(stack) == 0 and kept.top == 2 and Stack.made == 1 and not hasattr(stack, "pop")
        """,
        ("[-1]", "[0]"),
    ),
    "operators of a class under test": Style(
        """
        class Vector:
            def __init__(self, *xs): self.xs = list(xs)
            def __iter__(self): return iter(self.xs)
            def __eq__(self, other): return self.xs == list(other)
            def __hash__(self): return hash(tuple(self.xs))
            def __lt__(self, other): return abs(self) < abs(other)
            def __le__(self, other): return abs(self) <= abs(other)
            def __sub__(self, other): return Vector(*(a - b for a, b in zip(self, other)))
            def __mul__(self, k): return Vector(*(a * k for a in self))
            __rmul__ = __mul__
            def __abs__(self): return sum(a * a for a in self) ** 0.5
        """,
        """
        v = Vector(3, 4)
        assert v - Vector(1, 1) == Vector(2, 3) != v
        assert v - [1, 1] == Vector(2, 3)
        assert 2 * v == [6, 8] and abs(v * 2) == 10
        assert sorted([v, Vector(1, 0)]) == [Vector(1, 0), v] and v <= Vector(4, 3) and not v < v
        assert len({v, Vector(3, 4)}) == 1
        """,
        ("a - b", "a + b"),
    ),
    "an equality that is not of the fields": Style(
        """
        class Ratio:
            __slots__ = ("n", "d")
            def __init__(self, n, d): self.n, self.d = n, d
            def __float__(self): return self.n / self.d
            def __eq__(self, other):
                return self.n * other.d == other.n * self.d if isinstance(other, Ratio) else float(self) == other
        """,
        "assert Ratio(1, 2) == Ratio(2, 4) == 0.5 and Ratio(1, 2) != Ratio(1, 3)",
        ("other.n * self.d", "other.n"),
    ),
    "dataclasses, named tuples and enums": Style(
        """
        import collections, dataclasses, enum
        Pair = collections.namedtuple("Pair", "low high")
        class Side(enum.Enum): LEFT, RIGHT = "l", "r"
        class Size(enum.IntEnum): SMALL = 1
        @dataclasses.dataclass(frozen=True)
        class Point:
            x: int
            side: Side
        def spread(x): return Pair(-x, x), {Point(-x, Side.LEFT), Point(x, Side.RIGHT)}
        """,
        """
        import dataclasses
        pair, points = spread(1)
        assert pair == (-1, 1) == Pair(-1, 1) and pair.high == 1 and isinstance(pair, tuple)
        assert points == {Point(1, Side("r")), Point(-1, Side["LEFT"])}
        assert [side.value for side in Side] == ["l", "r"] and Size.SMALL + 1 == 2
        assert dataclasses.asdict(Point(1, None)) == {"x": 1, "side": None}
        try: Point(1, None).x = 2
        except dataclasses.FrozenInstanceError: pass
        else: assert False
        """,
        ("Point(x, Side.RIGHT)", "Point(x, Side.LEFT)"),
    ),
    "a subclass of dict": Style(
        """
        import collections
        class Recent(collections.OrderedDict):
            def __setitem__(self, key, value):
                super().__setitem__(key, value)
                if len(self) > 2: self.popitem(last=False)
            def get(self, key): self.move_to_end(key); return self[key]
        """,
        """
        cache = Recent()
        cache["a"] = 1; cache["b"] = 2
        assert cache.get("a") == 1
        cache["c"] = 3
        assert cache == {"a": 1, "c": 3} and list(cache) == ["a", "c"] and "b" not in cache
        """,
        ("last=False", "last=True"),
    ),
    "a test's subclass of the program's class": Style(
        """
        import abc
        class Shape(abc.ABC):
            def __init__(self, name): self.name = name
            @abc.abstractmethod
            def area(self): ...
            def show(self): return f"{self.name}: {self.area()}"
        """,
        """
        class Square(Shape):
            def __init__(self, side):
                super().__init__("square")
                self.side = side
            def area(self): return self.side ** 2
        assert Square(3).show() == "square: 9" and isinstance(Square(1), Shape)
        """,
        ("{self.area()}", "0"),
    ),
    "a linked list of a class that only the tests define": Style(
        """
        def reverse(head: ListNode):
            done = ListNode(0)
            while isinstance(head, ListNode):
                head.next, done, head = done, head, head.next
            return done
        """,
        f"{NODE}{WALK}last = ListNode(2)\nassert reverse(ListNode(1, last)) is last\nassert walk(last) == [2, 1, 0]",
        ("ListNode(0)", "None"),
    ),
    "a linked list from the prompt, and a method as the entry point": Style(
        "class Solution:\n    def push(self, head, x):\n        return ListNode(x, head)",
        {
            "prompt": NODE + WALK,
            "entry_point": "Solution().push",
            "test": "def check(candidate):\n    assert walk(candidate(head=ListNode(1), x=2)) == [2, 1]",
        },
        ("x, head)", "x)"),
    ),
    "a dataclass that only the tests define": Style(
        "import dataclasses\ndef merged(a, b):\n    return Item(**dataclasses.asdict(a) | {'tags': vars(b)['tags']})",
        """
        from dataclasses import dataclass, field
        @dataclass
        class Item:
            name: str
            tags: list[str] = field(default_factory=list)
        assert merged(Item("a"), Item("b", ["new"])) == Item("a", ["new"])
        """,
        ("vars(b)", "vars(a)"),
    ),
    "a tree of the program's class": Style(
        """
        class Node:
            def __init__(self): self.left = self.right = None
        def height(node): return 1 + max(height(node.left), height(node.right)) if node else 0
        """,
        {"test_setup_code": "root = Node()\nroot.left = Node()", "test": "assert height(root) == 2"},
        ("max", "min"),
    ),
    "exceptions": Style(
        """
        import json, sys
        class Overdrawn(ValueError):
            def __init__(self, short): super().__init__(f"short by {short}"); self.short = short
        def pay(text):
            amount = json.loads(text)
            if not amount: sys.exit(2)
            raise Overdrawn(amount - 5) from KeyError("funds")
        """,
        """
        import json, unittest
        class Paying(unittest.TestCase):
            def test_errors(self):
                with self.assertRaises(Overdrawn) as caught: pay("7")
                self.assertEqual((caught.exception.short, str(caught.exception)), (2, "short by 2"))
                self.assertIsInstance(caught.exception.__cause__, KeyError)
                self.assertRaisesRegex(ValueError, "short", pay, "7")
                self.assertRaises(json.JSONDecodeError, pay, "{")
                self.assertRaises(SystemExit, pay, "0")
        """,
        ("Overdrawn(ValueError)", "Overdrawn(Exception)"),
    ),
    "the standard library's values": Style(
        "import copy, re\ndef same(x): return copy.deepcopy(x)\ndef find(text): return re.search('b+', text)",
        """
        import array, collections as c, datetime as d, decimal, fractions, pathlib, re, uuid
        values = [
            c.Counter("aab"), c.OrderedDict(b=1, a=2), c.defaultdict(list, a=[1]), c.deque([1], 300),
            decimal.Decimal("1.10"), fractions.Fraction(1, 3), 1 + 2j, 10**5000, float("inf"), -0.0, True, None,
            "é\\ud800", b"\\xff", bytearray(b"a"), range(3), {1: (2, frozenset([3]))}, {4}, array.array("i", [1]),
            d.datetime(2020, 1, 2, tzinfo=d.timezone.utc), d.date(2020, 1, 2), d.timedelta(1, 2), d.time(3),
            pathlib.Path("a/b"), uuid.UUID(int=1), ..., int,
        ]
        for value in values:
            assert same(value) == value and repr(same(value)) == repr(value), value
        assert find("abb").span() == (1, 3) and isinstance(find("b"), re.Match) and not find("a")
        """,
        ("copy.deepcopy(x)", "x or None"),
    ),
    "NumPy's values": Style(
        "import numpy\ndef scale(a):\n    a *= 2\n    return a.T, a.sum(), a.any()",
        """
        import numpy as np
        a = np.arange(4, dtype=np.float32).reshape(2, 2)
        turned, total, some = scale(a)
        np.testing.assert_allclose(turned, [[0, 4], [2, 6]])
        assert a[1, 1] == 6 and turned.dtype == np.float32 and type(total) is np.float32 and total == 12 and some
        """,
        ("a *= 2", "a = a * 2"),
    ),
    "printing and reading": Style(
        "def greet():\n    print('Hello,', input())",
        """
        import contextlib, io, sys
        from unittest.mock import patch
        with patch("builtins.input", return_value="Ann"), contextlib.redirect_stdout(io.StringIO()) as out: greet()
        assert out.getvalue() == "Hello, Ann\\n"
        sys.stdin = io.StringIO("Bo\\n")
        with patch("builtins.print") as printed: greet()
        printed.assert_called_once_with("Hello,", "Bo")
        """,
        ("Hello", "Bye"),
    ),
    "patches, seeds and globals": Style(
        """
        import random, time
        calls = 0
        def offset(): return 0
        def stamp():
            global calls
            calls += 1
            return time.time() + offset(), random.random()
        """,
        """
        import random
        from unittest import mock
        random.seed(1)
        with mock.patch("time.time", return_value=5), mock.patch("solution.offset", lambda: 2):
            assert stamp() == (7, random.random())
        assert stamp()[0] > 1000 and offset() == 0 and calls == 2
        """,
        ("+ offset()", ""),
    ),
    "warnings and logs, in a TestCase under pytest": Style(
        """
        import logging, warnings
        class Old(UserWarning): pass
        def legacy():
            warnings.warn("use new()", Old)
            logging.getLogger("shop").info("called %d time", 1)
        """,
        """
        import logging, unittest, pytest
        class Noise(unittest.TestCase):
            def test_it(self):
                with self.assertWarns(UserWarning), self.assertLogs("shop") as logs: legacy()
                self.assertEqual(logs.output, ["INFO:shop:called 1 time"])
        def test_it(caplog):
            with pytest.warns(Old, match="new"), caplog.at_level(logging.INFO): legacy()
            assert caplog.messages == ["called 1 time"]
        """,
        (".info", ".debug"),
    ),
    "coroutines": Style(
        "import asyncio\nasync def twice(get):\n    await asyncio.sleep(0)\n    return 2 * await get()",
        """
        import asyncio
        async def three(): return 3
        async def main(): assert await asyncio.gather(twice(three), twice(three)) == [6, 6]
        asyncio.run(main())
        """,
        ("2 *", "3 *"),
    ),
    "threads": Style(
        """
        from concurrent.futures import ThreadPoolExecutor
        def each(function, xs):
            with ThreadPoolExecutor(2) as pool: return list(pool.map(function, xs))
        """,
        """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(2) as pool:
            assert list(pool.map(lambda k: each(lambda x: k * x, [1, 2, 3]), [1, 2])) == [[1, 2, 3], [2, 4, 6]]
        """,
        (", xs))", ", xs[1:]))"),
    ),
}


def score(program, tests, **options):
    return compute_score("code", f"```python\n{program}\n```", tests, **options)["score"]


@pytest.mark.parametrize("style", STYLES.values(), ids=STYLES)
def test_a_right_program_passes_and_a_bug_fails(style):
    program = dedent(style.program)
    assert score(program, style.tests) == 1
    assert score(program.replace(*style.bug), style.tests) == 0


def test_a_script_may_come_with_input_and_expected_output():
    gold = {"assert_case": ["show()\nprint('done')"], "inputs": ["2 3\n"], "outputs": ["5\ndone"]}
    assert score("def show():\n    print(sum(map(int, open(0).read().split())))", gold) == 1
    assert score("def show():\n    print(input())", gold) == 0


def test_many_calls_do_not_slow_each_other():
    """If every list that has crossed were still compared at each call, this would run out of time."""
    tests = (
        "cases = [[n] * 50 for n in range(3000)]\nkept = [double(case) for case in cases]\nassert kept[9] == [9] * 100"
    )
    assert score("def double(xs):\n    return xs * 2", tests, timeout=10) == 1


def test_tests_that_import_a_missing_package_are_an_error_and_not_a_wrong_answer():
    tests = "from yaml import safe_load\nassert add(safe_load('1'), 2) == 3"
    assert score(ADD, tests, packages=["yaml"]) == 1
    with pytest.raises(ArenaError, match="the tests import yaml, which the sandbox lacks"):
        score(ADD, tests)
