"""Reading the values that a model has written as the types that a JSON Schema declares."""

import ast
import contextlib
import json
import math
import warnings
from collections.abc import Mapping
from typing import Any

Schema = dict[str, Any]

_TYPE_NAMES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_ANY = frozenset(_TYPE_NAMES.values())
_DEEPEST = 8
"""References and alternatives are followed no further, since they may form a circle."""


class _Decimal(float):
    """A number that remembers its spelling, so that `3.10` is still "3.10" where text is wanted."""

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling


JSON = json.JSONDecoder(parse_float=_Decimal, strict=False)
"""It allows line breaks in a string, which models often leave unescaped."""


def from_text(text: str, name: str, parameters: Schema) -> Any:
    """Read a parameter's value in a form of call that writes text and other values alike, with no quotes."""
    types = _types(_shapes(_member(_shapes(parameters, parameters), name), parameters))
    value = _literal(text)
    if isinstance(value, str):
        return text
    if types == _ANY or "string" not in types:
        return value
    # Where text is allowed too, only the exact spelling of another allowed type is not text.
    is_exact = isinstance(value, list | dict) or text in (json.dumps(value), repr(value))
    is_allowed = _type_name(value) in types or (_type_name(value) == "integer" and "number" in types)
    return value if is_exact and is_allowed else text


def converted(value: Any, schema: Any, root: Schema) -> Any:
    """Convert numbers that came as text, and the reverse. What does not convert is left for the check."""
    shapes = _shapes(schema, root)
    types = _types(shapes)
    if isinstance(value, str) and "string" not in types:
        value = _literal(value)
    if isinstance(value, dict):
        return {name: converted(item, _member(shapes, name), root) for name, item in value.items()}
    if isinstance(value, list):
        return [converted(item, _item(shapes, place), root) for place, item in enumerate(value)]
    if _type_name(value) in ("integer", "number"):
        return _number(value, types)
    return value


def _number(value: float, types: frozenset[str]) -> Any:
    plain = value if isinstance(value, int) else float(value)
    if _type_name(value) in types:
        return plain
    if "number" in types:
        # A float cannot hold every larger integer.
        return float(value) if abs(value) <= 2**53 else plain
    if "integer" in types and float(value).is_integer():
        return int(value)
    if "string" in types:
        return value.spelling if isinstance(value, _Decimal) else str(value)
    return plain


def _literal(text: str) -> Any:
    """Read JSON, or Python's spelling of it, which some chat templates write. Anything else stays text."""
    with contextlib.suppress(ValueError, RecursionError):
        value = JSON.decode(text)
        return text if isinstance(value, float) and not math.isfinite(value) else value
    if text.strip() in ("True", "False", "None") or text.lstrip().startswith(("[", "{")):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Python warns of unknown escapes.
                value = ast.literal_eval(text.strip())
            return json.loads(json.dumps(value, allow_nan=False))
    return text


def _type_name(value: Any) -> str | None:
    return "number" if isinstance(value, float) else _TYPE_NAMES.get(type(value))


def _shapes(schema: Any, root: Schema, depth: int = 0) -> list[Mapping[str, Any]]:
    """List a schema's alternatives, with references into the root followed. An empty one allows anything."""
    if not isinstance(schema, Mapping) or depth > _DEEPEST:
        return [{}]
    inner = [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())]
    if "$ref" in schema:
        inner.append(_referred(schema["$ref"], root))
    if not inner or "type" in schema and "properties" not in schema and "$ref" not in schema:
        return [schema]
    shapes = [shape for alternative in inner for shape in _shapes(alternative, root, depth + 1)]
    return [schema, *shapes] if "properties" in schema else shapes


def _referred(reference: str, root: Schema) -> Any:
    node: Any = root
    for step in reference.split("/")[1:]:
        node = node.get(step) if isinstance(node, Mapping) else None
    return node


def _types(shapes: list[Mapping[str, Any]]) -> frozenset[str]:
    types: set[Any] = set()
    for shape in shapes:
        declared = shape.get("type")
        if declared:
            types.update([declared] if isinstance(declared, str) else declared)
        elif "enum" in shape or "const" in shape:
            types.update(map(_type_name, shape.get("enum", [shape.get("const")])))
        else:
            return _ANY
    return frozenset(types)


def _member(shapes: list[Mapping[str, Any]], name: str) -> Schema | None:
    """Return the schema of an object's member."""
    found = [shape.get("properties", {}).get(name, shape.get("additionalProperties")) for shape in shapes]
    return _either(found)


def _item(shapes: list[Mapping[str, Any]], place: int) -> Schema | None:
    """Return the schema of an array's item."""
    found = []
    for shape in shapes:
        leading = shape.get("prefixItems", ())
        found.append(leading[place] if place < len(leading) else shape.get("items"))
    return _either(found)


def _either(schemas: list[Any]) -> Schema | None:
    alternatives = [schema for schema in schemas if isinstance(schema, Mapping)]
    return {"anyOf": alternatives} if alternatives else None
