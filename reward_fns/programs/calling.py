"""Calling a program's function and printing the result as JSON. This runs in the sandbox.

The expected result stays outside, so a program that prints a result itself has only found another way to return it.
"""

import json
import os
import sys
import types
from typing import Any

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


def main(job: dict[str, Any]) -> None:
    module = sys.modules["solution"] = types.ModuleType("solution")
    names = vars(module)
    exec(_PRELUDE, names)
    exec(compile(job["program"], "solution.py", "exec"), names)
    name = job["name"]
    function = getattr(names["Solution"](), name) if hasattr(names.get("Solution"), name) else names[name]
    result = json.dumps(function(*job["arguments"]), default=_as_json)
    for stream in (sys.stdout, sys.__stdout__):
        if stream and not stream.closed:
            stream.flush()
    with open(1, "ab", closefd=False) as output:
        output.write(f"\n{job['mark']}{result}".encode())
    os._exit(0)


def _as_json(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else list(value)
