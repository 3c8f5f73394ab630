"""How a program is to be run, and what came of running it."""

from dataclasses import dataclass, fields
from typing import Annotated, Any

from pydantic import Field, StrictBool

from verl_arena.errors import ArenaError
from verl_arena.utils.validation import Strict, parse

KEY = "arena.reward.options.code"
WHERE = f"{KEY} (reward_kwargs in plain verl)"
MB = 2**20
ROOM = "import sys; sys.setrecursionlimit(10**6); getattr(sys, 'set_int_max_str_digits', int)(0)\n"
"""Runs before a program. Python's limits on recursion and on an integer's digits fail right ones."""

# verl adds these to every reward function's arguments when a reward model is on.
_FROM_VERL = ("reward_router_address", "reward_model_tokenizer")

_Amount = Annotated[float, Field(gt=0, allow_inf_nan=False, strict=True)]
_Whole = Annotated[int, Field(gt=0, strict=True)]
_Url = Annotated[str, Field(pattern="^https?://")]


@dataclass(frozen=True)
class Options(Strict):
    timeout: _Amount = 5.0
    """The limit on a program's CPU time for one test, in seconds."""
    memory_limit_mb: _Whole = 1024
    """The limit on a program's address space, including thread stacks, in MiB."""
    output_limit_mb: _Amount = 16
    """The limit on the size of a program's stdout, and separately of its stderr, in MiB."""
    tolerance: Annotated[float, Field(ge=0, lt=1)] = 1e-6
    """The absolute or relative error that is accepted when a test expects floating-point numbers."""
    packages: tuple[str, ...] = ("numpy",)
    """The installed Python packages that a program can import in the local sandbox."""
    max_concurrent: _Whole | None = None
    """The maximum number of programs that one process runs at once.

    Defaults to the number of cores, or to 32 with a SandboxFusion server.
    """
    sandbox_fusion_url: _Url | None = None
    """The `/run_code` URL of a SandboxFusion server, to run programs there in place of the local bubblewrap sandbox."""
    unsafe_no_sandbox: StrictBool = False
    """If true, programs run without a sandbox, with the calling process's access to files and the network."""


@dataclass(frozen=True)
class Run:
    stdout: str | None
    """None if the program failed or broke a limit."""
    timed_out: bool = False


def parse_options(given: dict[str, Any]) -> Options:
    """An option that is None keeps its default."""
    unset = {field.name for field in fields(Options) if given.get(field.name) is None}
    own = {name: value for name, value in given.items() if name not in (*_FROM_VERL, *unset)}
    try:
        return parse(Options, own, KEY)
    except ArenaError as error:
        raise ArenaError(f"{error} In plain verl, these options are under reward_kwargs.") from None
