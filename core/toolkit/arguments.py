"""Checking a call's arguments, and converting them to the types that the tool has declared."""

import contextlib
import inspect
import json
import math
import typing
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

from cachetools import LRUCache

Schema = dict[str, Any]
Convert = Callable[[dict[str, Any]], dict[str, Any]]
"""Raises a ValueError whose text the model can act on."""

_known: LRUCache[Any, tuple[Schema, Convert]] = LRUCache(256)
"""By signature, since a workflow may define its tools anew in each episode."""


def by_signature(function: Callable[..., Any]) -> tuple[Schema, Convert]:
    signature = inspect.signature(function)
    key = (getattr(function, "__module__", ""), signature, str(signature))
    try:
        known = _known.get(key)
    except TypeError:  # A default is a list.
        return _from_signature(function, signature)
    if known is None:
        known = _known[key] = _from_signature(function, signature)
    return known


def by_schema(schema: Schema) -> Convert:
    import jsonschema
    import referencing

    kind = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    try:
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise ValueError(f"its parameters are no JSON Schema: {error.message}") from None
    # With an empty registry, a reference is never fetched.
    validator = kind(schema, registry=referencing.Registry())

    def convert(arguments: dict[str, Any]) -> dict[str, Any]:
        converted = _converted(arguments, schema, schema)
        if fault := jsonschema.exceptions.best_match(validator.iter_errors(converted)):
            raise ValueError(": ".join(filter(None, [".".join(map(str, fault.absolute_path)), fault.message])))
        return converted

    return convert


def _from_signature(function: Callable[..., Any], signature: inspect.Signature) -> tuple[Schema, Convert]:
    import pydantic

    kinds = inspect.Parameter
    parameters = [
        own for own in signature.parameters.values() if own.kind not in (kinds.VAR_POSITIONAL, kinds.VAR_KEYWORD)
    ]
    takes_any = any(own.kind is kinds.VAR_KEYWORD for own in signature.parameters.values())
    fields: dict[str, Any] = {}
    for place, own in enumerate(parameters):
        kind = _type_of(function, own, default=str if len(parameters) == 1 else Any)
        # Under an alias, because pydantic reserves some names.
        fields[f"p{place}"] = (
            typing.Annotated[kind, pydantic.Field(alias=own.name)],
            ... if own.default is own.empty else own.default,
        )
    extra: Any = "allow" if takes_any else "forbid"
    config = pydantic.ConfigDict(extra=extra, coerce_numbers_to_str=True, allow_inf_nan=False)
    model = pydantic.create_model("arguments", __config__=config, **fields)

    def convert(arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            checked = model.model_validate(_converted(arguments, schema, schema))
        except pydantic.ValidationError as error:
            faults = (f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors())
            raise ValueError("; ".join(faults)) from None
        named = {own.name: getattr(checked, f"p{place}") for place, own in enumerate(parameters)}
        return {name: value for name, value in named.items() if name in arguments} | (checked.model_extra or {})

    schema = model.model_json_schema()
    for node in (schema, *schema["properties"].values()):
        node.pop("title", None)
    schema.pop("additionalProperties", None)
    return schema, convert


def _type_of(function: Callable[..., Any], parameter: inspect.Parameter, default: Any) -> Any:
    """Any, for a type that is imported for type checkers only, or that JSON cannot hold."""
    import pydantic

    if parameter.annotation is parameter.empty:
        return default
    alone = SimpleNamespace(__annotations__={"own": parameter.annotation})
    names = getattr(inspect.unwrap(getattr(function, "func", function)), "__globals__", {})
    try:
        kind = typing.get_type_hints(alone, names, include_extras=True)["own"]
        pydantic.TypeAdapter(kind).json_schema()
    except (NameError, pydantic.PydanticUserError):
        return Any
    return kind


def _converted(value: Any, schema: Any, root: Schema) -> Any:
    """Models write numbers as text, and some formats have only text. What does not convert is left for the check."""
    shapes = _shapes(schema, root)
    types = {name for shape in shapes for name in _listed(shape.get("type"))}
    if isinstance(value, str) and types and "string" not in types:
        with contextlib.suppress(ValueError):
            parsed = json.loads(value.lower() if value in ("True", "False") else value)
            value = value if isinstance(parsed, float) and not math.isfinite(parsed) else parsed
    if isinstance(value, dict):
        properties = {name: own for shape in shapes for name, own in shape.get("properties", {}).items()}
        return {name: _converted(item, properties.get(name), root) for name, item in value.items()}
    if isinstance(value, list):
        items = next((shape["items"] for shape in shapes if "items" in shape), None)
        return [_converted(item, items, root) for item in value]
    if type(value) not in (int, float):
        return value
    if "integer" in types and float(value).is_integer():
        return int(value)
    if "number" in types:
        return float(value)
    return str(value) if "string" in types else value


def _shapes(schema: Any, root: Schema) -> list[Mapping[str, Any]]:
    """The schema and its alternatives, with references to the root's definitions followed."""
    if not isinstance(schema, Mapping):
        return []
    listed = [own for own in (schema, *schema.get("anyOf", ()), *schema.get("oneOf", ())) if isinstance(own, Mapping)]
    return [root.get("$defs", {}).get(own.get("$ref", "").rpartition("/")[2], own) for own in listed]


def _listed(types: Any) -> list[str]:
    return [types] if isinstance(types, str) else list(types or ())
