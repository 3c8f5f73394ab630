"""What Chat Completions and Responses have in common: a request, its answer, and an error.

Each field of a request is honoured, has no bearing on the answer, is overruled by the run's settings, or is refused.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from verl_arena.errors import ArenaError
from verl_arena.toolkit.servers import MAX_TOOLS
from verl_arena.toolkit.tool import Offered, described
from verl_arena.types.message import Call, Message, read_message

NO_BEARING = (
    "metadata",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "safety_identifier",
    "service_tier",
    "storage_routing",
    "store",
    "user",
)
OVERRULED = (
    "frequency_penalty",
    "logit_bias",
    "min_p",
    "prediction",
    "presence_penalty",
    "reasoning",
    "reasoning_effort",
    "repetition_penalty",
    "verbosity",
)
"""These would shape the sampling in a way that training does not know."""
_AS_IF_ABSENT: dict[str, tuple[Any, ...]] = {
    "background": (False,),
    "frequency_penalty": (0,),
    "include": ([], ["reasoning.encrypted_content"]),
    "logit_bias": ({},),
    "logprobs": (False,),
    "modalities": (["text"],),
    "n": (1,),
    "presence_penalty": (0,),
    "repetition_penalty": (1,),
    "top_logprobs": (0,),
    "truncation": ("disabled",),
}
_SPEAKERS = ("system", "developer", "user", "assistant", "tool")
_MOST_STOPS = 16
_ERROR_TYPES = {401: "authentication_error", 429: "rate_limit_error"}


class Refusal(Exception):
    """An error for the client, with OpenAI's status and code."""

    def __init__(self, status: int, message: str, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        kind = "server_error" if status >= 500 else _ERROR_TYPES.get(status, "invalid_request_error")
        self.error = {"message": message, "type": kind, "param": param, "code": code}


def invalid(param: str, reason: str) -> Refusal:
    return Refusal(400, f"{param}: {reason}.", "invalid_value", param)


def unsupported(param: str, by: str = "this server") -> Refusal:
    return Refusal(400, f"{param:.60}: not supported by {by}.", "unsupported_parameter", param[:60])


def too_long(limit: int) -> Refusal:
    message = f"The messages do not fit a role's prompt of {limit} tokens (data.max_prompt_length)."
    return Refusal(400, message, "context_length_exceeded", "messages")


@dataclass(frozen=True)
class ModelRequest:
    """A request of either API."""

    model: str
    messages: list[Message]
    tools: tuple[Offered, ...] = ()
    most_calls: int | None = None
    required_tools: tuple[str, ...] = ()
    """The answer should call one of these."""
    schema: dict[str, Any] | None = None
    """The JSON Schema that the answer should follow."""
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    seed: int | None = None
    sampling: dict[str, Any] = field(default_factory=dict)
    """Those of `temperature`, `top_p` and `top_k` that it sets."""
    overruled: tuple[str, ...] = ()
    """Those of `OVERRULED` that it sets."""
    stream: bool = False
    is_retry: bool = False
    """The client has said that it sent this request before."""


@dataclass(frozen=True)
class Answer:
    model: str
    text: str
    tool_calls: Sequence[Call]
    truncated: bool
    prompt_tokens: int
    answer_tokens: int


class Api(Protocol):
    """One request in one API, and the ways to write its answer."""

    request: ModelRequest

    def whole(self, answer: Answer) -> dict[str, Any]:
        """Return the body of a response that is not streamed."""

    def begin(self, model: str) -> Iterator[str]:
        """Yield the events that open a stream."""

    def add_text(self, text: str) -> Iterator[str]:
        """Yield the events for a piece of the answer's text."""

    def end(self, answer: Answer) -> Iterator[str]:
        """Yield the events that close a stream whose text has been sent."""

    def fail(self, refusal: Refusal) -> Iterator[str]:
        """Yield the events that close a stream with an error."""


class Body(BaseModel):
    """The fields that both APIs have."""

    model_config = ConfigDict(extra="allow")

    model: str = ""
    stream: bool | None = None
    stream_options: dict[str, Any] | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, gt=0, le=1)
    top_k: int | None = Field(None, ge=-1)
    seed: int | None = None
    stop: str | list[str] | None = None
    tools: list[dict[str, Any]] | None = Field(None, max_length=MAX_TOOLS)
    tool_choice: str | dict[str, Any] | None = None
    parallel_tool_calls: bool | None = None

    def request(
        self, messages: list[Message], max_tokens: int | None, answer_format: Mapping[str, Any] | None
    ) -> ModelRequest:
        tools = tuple(_read_tool(tool, f"tools[{place}]") for place, tool in enumerate(self.tools or ()))
        names = [tool.name for tool in tools]
        if len(set(names)) < len(names):
            raise invalid("tools", "two have the same name")
        stop = tuple(filter(None, [self.stop] if isinstance(self.stop, str) else self.stop or ()))
        if len(stop) > _MOST_STOPS:
            raise invalid("stop", f"give at most {_MOST_STOPS}")
        most_calls = 1 if self.parallel_tool_calls is False else None
        # Dividing logits by less than this could overflow, and fail the other requests of the batch.
        temperature = self.temperature and (self.temperature if self.temperature >= 1e-3 else 0.0)
        sampling = {"temperature": temperature, "top_p": self.top_p, "top_k": self.top_k}
        return ModelRequest(
            model=self.model,
            messages=_with_results_checked(messages),
            tools=tools,
            most_calls=0 if self.tool_choice == "none" else most_calls,
            required_tools=_required_tools(self.tool_choice, names),
            schema=_schema_in(answer_format or {"type": "text"}),
            max_tokens=max_tokens,
            stop=stop,
            seed=self.seed,
            sampling={name: value for name, value in sampling.items() if value is not None},
            overruled=self._overruled(),
            stream=bool(self.stream),
        )

    def _overruled(self) -> tuple[str, ...]:
        """Return the other fields that would change the sampling, and refuse any that ask for more than that."""
        given = [
            name
            for name, value in (self.model_extra or {}).items()
            if value is not None and name not in NO_BEARING and value not in _AS_IF_ABSENT.get(name, ())
        ]
        for name in given:
            if name not in OVERRULED:
                raise unsupported(name)
        return tuple(given)


B = TypeVar("B", bound=Body)


def read_body(kind: type[B], content: bytes) -> B:
    try:
        return kind.model_validate_json(content)
    except ValidationError as error:
        first = error.errors()[0]
        raise invalid(".".join(map(str, first["loc"]))[:60] or "body", first["msg"]) from None


def checked_message(given: Mapping[str, Any], param: str) -> Message:
    """Return a client's message, with only the fields that a prompt has."""
    if given.get("role") not in _SPEAKERS:
        raise invalid(f"{param}.role", f"it must be one of {', '.join(_SPEAKERS)}")
    for name in ("function_call", "audio"):
        if given.get(name):
            raise unsupported(f"{param}.{name}")
    for name in ("name", "tool_call_id"):
        if not isinstance(given.get(name), str | None):
            raise invalid(f"{param}.{name}", "it must be text")
    try:
        return read_message(
            {name: given.get(name) for name in ("role", "content", "name", "tool_calls", "tool_call_id")}
        )
    except ValueError as error:
        raise invalid(param, str(error)) from None


def event(data: Mapping[str, Any], name: str | None = None) -> str:
    """Return one server-sent event."""
    return (f"event: {name}\n" if name else "") + f"data: {json.dumps(data)}\n\n"


def _with_results_checked(messages: list[Message]) -> list[Message]:
    if not messages:
        raise invalid("messages", "give at least one")
    called: set[str] = set()
    for message in messages:
        called.update(call["id"] for call in message.get("tool_calls", ()))
        if message["role"] == "tool" and message.get("tool_call_id") not in called:
            raise invalid("messages", f"a tool's result answers no earlier call: {message.get('tool_call_id')!r:.60}")
    return messages


def _read_tool(tool: Mapping[str, Any], param: str) -> Offered:
    function = tool.get("function", tool)
    if tool.get("type") != "function" or not isinstance(function, dict):
        raise invalid(param, f"only tools of the type function can be called, not {tool.get('type')!r:.40}")
    description, parameters = function.get("description") or "", function.get("parameters") or {}
    if not (isinstance(description, str) and isinstance(parameters, dict)):
        raise invalid(param, "its description is text, and its parameters are a JSON Schema")
    try:
        return described({"name": function.get("name"), "description": description, "parameters": parameters})
    except ArenaError as error:
        raise invalid(param, str(error)[:300].rstrip(".")) from None


def _required_tools(choice: str | Mapping[str, Any] | None, names: Sequence[str]) -> tuple[str, ...]:
    if choice in (None, "auto", "none"):
        return ()
    if choice == "required" and names:
        return tuple(names)
    function = choice.get("function", choice) if isinstance(choice, Mapping) else None
    if not isinstance(function, Mapping) or function.get("name") not in names:
        raise invalid("tool_choice", "it is none, auto, or with tools, required or one of them")
    return (function["name"],)


def _schema_in(answer_format: Mapping[str, Any]) -> dict[str, Any] | None:
    kind = answer_format.get("type")
    if kind in ("text", "json_object"):
        return None if kind == "text" else {"type": "object"}
    named = answer_format.get("json_schema", answer_format)
    if kind != "json_schema" or not isinstance(named, Mapping) or not isinstance(named.get("schema"), dict):
        raise invalid("response_format", "its type is text, json_object, or json_schema with a schema")
    return named["schema"]
