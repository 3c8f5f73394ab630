"""`arena.workflow.command`: a program in any language as the workflow. It reads the problem, and prints the answer."""

import asyncio
import contextlib
import os
import re
import shutil
import sys
from asyncio.subprocess import PIPE, Process
from pathlib import Path
from typing import Any

from verl_arena.errors import ArenaError, EpisodeError
from verl_arena.rollout.team import Team
from verl_arena.settings.arena import CommandSettings
from verl_arena.text.prompts import INSTRUCTION
from verl_arena.types.message import spelled_out
from verl_arena.types.problem import Problem
from verl_arena.utils import supervisor
from verl_arena.utils.time_limits import OutOfTime, limited, untimed

KEY = "arena.workflow"
KEPT_STDERR_BYTES = 16_384
_SCRIPT = re.compile(r"[^-\s]\S*\.(py|[cm]?js|ts|sh|rb)")
_CHUNK = 2**16


class Command:
    """A workflow. Each call runs the program once, with the episode's gateway in its environment."""

    def __init__(self, settings: CommandSettings) -> None:
        program, *arguments = settings.command
        program = sys.executable if program == "python" else program
        if not shutil.which(program):
            raise ArenaError(
                f"{KEY}.command: {program!r} is not an executable program. Give the program and each argument as "
                "separate items of a list."
            )
        if arguments and _SCRIPT.fullmatch(arguments[0]) and not Path(arguments[0]).exists():
            raise ArenaError(f"{KEY}.command: no such file: {arguments[0]}")
        self._settings = settings
        self._words = [program, *arguments]
        self._slots: tuple[asyncio.AbstractEventLoop, asyncio.Semaphore] | None = None
        self._episodes: set[asyncio.Task[Any]] = set()
        """The tasks that run the program, or wait for their turn to."""

    async def __call__(self, problem: Problem, team: Team) -> str:
        stderr = bytearray()
        task = asyncio.current_task()
        assert task
        async with contextlib.AsyncExitStack() as stack:
            self._episodes.add(task)
            stack.callback(self._episodes.discard, task)
            with untimed():
                await stack.enter_async_context(self._semaphore())
            try:
                status, answer = await limited(self._run(problem, team, stderr, stack), self._settings.timeout)
            except OutOfTime as error:
                reason = f"did not end within {KEY}.timeout={error.seconds:g} s"
                raise _failure(reason, f"{KEY}.timeout", stderr) from None
        if status:
            raise _failure(f"exited with status {status}", f"the command's exit status {status}", stderr)
        return answer

    async def close(self) -> None:
        """End the programs that are running, and start none of those that wait."""
        if tasks := [task for task in self._episodes if task.cancel()]:
            await asyncio.wait(tasks)

    async def _run(
        self, problem: Problem, team: Team, stderr: bytearray, stack: contextlib.AsyncExitStack
    ) -> tuple[int, str]:
        """Return the exit status and the output. The `stack` ends the processes, also once this has been cancelled."""
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-I", "-S", supervisor.__file__, str(os.getpid()), *self._words),
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            env=_environment(team),
            # Ctrl-C is for the run, which then ends its programs in order.
            start_new_session=True,
        )
        stack.push_async_callback(_end, process)
        assert process.stdin and process.stdout and process.stderr
        # On Ray's event loop, writing to a program that has died already raises.
        with contextlib.suppress(RuntimeError, ConnectionError):
            process.stdin.write(_input_for(problem).encode(errors="backslashreplace"))
            process.stdin.close()
        limit = self._settings.max_output_bytes
        # Shielded, because a process does not count as ended until its pipes have been read to their ends.
        reading = asyncio.gather(_read_up_to(limit, process), _keep_tail(process.stderr, stderr))
        stdout, _ = await asyncio.shield(reading)
        if len(stdout) > limit:
            raise _failure(f"printed more than {KEY}.max_output_bytes={limit:,}", f"{KEY}.max_output_bytes", stderr)
        return await process.wait(), stdout.decode("utf-8-sig", errors="replace").strip()

    def _semaphore(self) -> asyncio.Semaphore:
        """A semaphore belongs to one event loop, and a subcommand may run several in turn."""
        loop = asyncio.get_running_loop()
        if not self._slots or self._slots[0] is not loop:
            self._slots = loop, asyncio.Semaphore(self._settings.max_parallel)
        return self._slots[1]


async def _end(process: Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        process.terminate()
    await process.wait()


def _environment(team: Team) -> dict[str, str]:
    # The Agents SDK would upload every prompt to OpenAI, under the episode's key.
    defaults = {"OPENAI_AGENTS_DISABLE_TRACING": "1", "PYTHONUTF8": "1"}
    gateway = {"OPENAI_BASE_URL": team.base_url, "OPENAI_API_BASE": team.base_url, "OPENAI_API_KEY": team.api_key}
    return defaults | dict(os.environ) | gateway


def _input_for(problem: Problem) -> str:
    """Return the problem's text, after the data's system text and earlier messages if it has any."""
    paragraphs = []
    for message in problem.context:
        if message["role"] == "system":
            paragraphs.append(message["content"])
        elif message["role"] != INSTRUCTION:
            paragraphs.append(f"{message['role']}: {spelled_out(message)}")
    return "\n\n".join([*paragraphs, problem.text])


async def _read_up_to(limit: int, process: Process) -> bytes:
    """Return the process's output. Once that passes the limit, end the process and discard the rest."""
    assert process.stdout
    output = bytearray()
    while chunk := await process.stdout.read(_CHUNK):
        if len(output) <= limit:
            output += chunk
            if len(output) > limit and process.returncode is None:
                process.terminate()
    return bytes(output)


async def _keep_tail(stream: asyncio.StreamReader, tail: bytearray) -> None:
    while chunk := await stream.read(_CHUNK):
        tail += chunk
        del tail[:-KEPT_STDERR_BYTES]


def _failure(reason: str, kind: str, stderr: bytearray) -> EpisodeError:
    text = stderr.decode(errors="replace").rstrip()
    return EpisodeError(f"The command {reason}. " + (f"Its stderr:\n{text}" if text else "Its stderr is empty."), kind)
