"""Running a program on a SandboxFusion server."""

import functools
from typing import Any

import httpx

from verl_arena.errors import ArenaError
from verl_arena.reward_fns.sandbox.options import MB, ROOM, WHERE, Options, Run
from verl_arena.utils.retry import PassingFault, describe, raise_if_passing, retried

QUEUE_SECONDS = 60


def run_on_server(url: str, program: str, stdin: str, options: Options) -> Run:
    request = {
        "language": "python",
        "code": f"{ROOM}exec(compile({program!r}, 'main.py', 'exec'))",
        "stdin": stdin,
        "run_timeout": options.timeout,
        "memory_limit_MB": options.memory_limit_mb,
    }
    return retried(f"the SandboxFusion server at {url}")(_attempt)(url, request, options)


def _attempt(url: str, request: dict[str, Any], options: Options) -> Run:
    try:
        response = _client().post(url, json=request, timeout=options.timeout + QUEUE_SECONDS)
        raise_if_passing(response)
        if not response.is_success:
            raise ArenaError(
                f"The SandboxFusion server at {url} refused a program ({describe(response)}). "
                f"Check that sandbox_fusion_url in {WHERE} ends in /run_code."
            )
        return _read(response.json(), options)
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        raise PassingFault(f"{type(error).__name__}: {error}") from None


def _read(reply: Any, options: Options) -> Run:
    ran = isinstance(reply, dict) and reply.get("status") in ("Success", "Failed")
    result = reply.get("run_result") if ran else None
    if not isinstance(result, dict) or result.get("status") not in ("Finished", "TimeLimitExceeded"):
        raise ValueError(f"no program ran: {reply!r:.300}")
    if result["status"] == "TimeLimitExceeded":
        return Run(None, timed_out=True)
    stdout = result.get("stdout") or ""
    return Run(stdout if reply["status"] == "Success" and len(stdout) <= options.output_limit_mb * MB else None)


@functools.cache
def _client() -> httpx.Client:
    # The caller bounds concurrency, and a kept connection would be shared with forked workers.
    return httpx.Client(limits=httpx.Limits(max_connections=None, max_keepalive_connections=0))
