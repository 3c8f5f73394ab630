"""Saying in a line why a run ended."""

import re
import traceback

from ray.exceptions import NodeDiedError, OutOfMemoryError, RayActorError, WorkerCrashedError

from verl_arena.errors import ArenaError, WorkerDied

_PROCESSES = {
    "EmbeddedServer": "The sampler",
    "VllmServer": "The sampler",
    "WorkerDict": "A training worker",
    "EpisodeWorker": "An episode worker, which runs the workflow and the reward function,",
    "TaskRunnerV1": "The trainer",
}


def root_cause(error: BaseException) -> BaseException:
    """Ray wraps an exception once for each process that it passes through."""
    while isinstance(inner := getattr(error, "cause", None), BaseException):
        error = inner
    return error


def is_death(error: BaseException) -> bool:
    """As opposed to a fault in the config or in a user's code, which would come again."""
    cause = root_cause(error)
    if isinstance(cause, RayActorError):
        return "raised in its creation task" not in str(cause)
    # vLLM's engine has a process of its own, and a rank learns of another's end from torch.distributed.
    by_name = type(cause).__name__ in ("EngineDeadError", "DistBackendError", "DistNetworkError")
    by_text = isinstance(cause, RuntimeError) and bool(re.search("Connection (?:closed|reset) by peer", str(cause)))
    return by_name or by_text or isinstance(cause, WorkerDied | WorkerCrashedError | NodeDiedError | OutOfMemoryError)


def describe(error: BaseException) -> str:
    cause = root_cause(error)
    if isinstance(cause, ArenaError):
        return str(cause)
    if isinstance(cause, KeyboardInterrupt):
        return "interrupted."
    if isinstance(cause, RayActorError) and "raised in its creation task" not in str(cause):
        return describe_death(cause)
    if isinstance(cause, OSError) and cause.strerror:
        return f"{cause.strerror}{f': {cause.filename}' if cause.filename else ''}."
    return "".join(traceback.format_exception(error)).rstrip()


def describe_death(error: RayActorError) -> str:
    if "raised in its creation task" in str(error):
        return str(error)
    kind = re.search(r"class_name: (\S+)", str(error))
    name = next((text for known, text in _PROCESSES.items() if kind and known in kind[1]), "One of Ray's processes")
    return f"{name} died: it crashed or was killed, as by the system when memory runs out."
