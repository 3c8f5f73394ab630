"""Packing some of this package's modules into one program, since a sandbox does not have the package."""

import base64
import functools
import importlib.util
import marshal
import re
from pathlib import Path
from typing import Any

_IMPORT = re.compile(r"^from (verl_arena\S+) import", re.MULTILINE)
_LOADER = """
import binascii, marshal, sys
for name, code in marshal.loads(binascii.a2b_base64({modules!r})):
    module = sys.modules[name] = type(sys)(name)
    exec(code, vars(module))
module.main(marshal.loads(binascii.a2b_base64({argument!r})))
"""
# Every Python from 3.4 reads plain values in this version of the format.
_MARSHAL_VERSION = 4


def bundle(module: str, argument: Any, compiled: bool) -> str:
    """Return a program that calls the module's `main` with a plain value.

    `compiled` saves the sandbox from compiling the modules for each test, but only this Python can run the result.
    """
    return _LOADER.format(modules=_modules(module, compiled), argument=_packed(argument))


@functools.cache
def _modules(module: str, compiled: bool) -> str:
    sources = _sources(module).items()
    return _packed(
        [(name, compile(source, name, "exec", optimize=2) if compiled else source) for name, source in sources]
    )


def _sources(module: str) -> dict[str, str]:
    """Return the source of the module and of those that it imports, each after its own imports."""
    spec = importlib.util.find_spec(module)
    assert spec is not None and spec.origin is not None
    source = Path(spec.origin).read_text(encoding="utf-8")
    sources: dict[str, str] = {}
    for imported in _IMPORT.findall(source):
        sources |= _sources(imported)
    return sources | {module: source}


def _packed(value: Any) -> str:
    return base64.b64encode(marshal.dumps(value, _MARSHAL_VERSION)).decode()
