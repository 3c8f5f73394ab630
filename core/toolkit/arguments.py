"""Checking a call's arguments, and converting them to the types that the tool has declared."""

import inspect
import typing
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from cachetools import LRUCache

from verl_arena.toolkit.values import Schema, converted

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


def validator_of(schema: Schema) -> Any:
    """Return jsonschema's validator, or raise a ValueError that says why this is no schema."""
    import jsonschema
    import referencing

    if not isinstance(schema.get("$schema", ""), str):
        raise ValueError("$schema is no text")
    kind = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    try:
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise ValueError(error.message) from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    # With an empty registry, a reference is never fetched.
    return kind(schema, registry=referencing.Registry())


def by_schema(schema: Schema) -> Convert:
    import jsonschema

    try:
        validator = validator_of(schema)
    except ValueError as error:
        raise ValueError(f"its parameters are not a valid JSON Schema: {error}") from None

    def convert(arguments: dict[str, Any]) -> dict[str, Any]:
        values = converted(arguments, schema, schema)
        if fault := jsonschema.exceptions.best_match(validator.iter_errors(values)):
            raise ValueError(": ".join(filter(None, [".".join(map(str, fault.absolute_path)), fault.message])))
        return values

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
            checked = model.model_validate(converted(arguments, schema, schema))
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
