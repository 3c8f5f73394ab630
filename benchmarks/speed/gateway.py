"""The gateway's own cost, on a sampler that costs nothing. The programs run in another process, and are not counted.

python -m benchmarks.speed.gateway gateway|say EPISODES     prints one measurement as JSON
python -m benchmarks.speed.gateway programs                 serves a `base_url api_key` on each line of its input
"""

import asyncio
import functools
import json
import resource
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.measure import Measure

EPISODES, TURNS, ROUNDS = 512, 4, 3
_PARAMETERS = {"type": "object", "properties": {"expression": {"type": "string"}}}
_TOOLS = [{"type": "function", "function": {"name": "calculate", "description": "Adds.", "parameters": _PARAMETERS}}]
_MODULE = [sys.executable, "-m", "benchmarks.speed.gateway"]


def measures() -> Iterator[Measure]:
    """Each figure is the median of some rounds, each in a new process."""
    cases = (("say", EPISODES), ("gateway", EPISODES), ("gateway", 10 * EPISODES))
    rounds = [[json.loads(subprocess.check_output([*_MODULE, way, str(n)])) for way, n in cases] for _ in range(ROUNDS)]
    direct, few, many = (
        {name: median(own[name] for own in case) for name in case[0]} for case in zip(*rounds, strict=True)
    )
    requests = EPISODES * TURNS
    answered = min(results[1]["turns"] for results in rounds)
    yield Measure(f"requests answered, {EPISODES} episodes at once", answered, requests, "", at_least=1)
    yield Measure("the gateway's CPU a request", 1000 * (few["cpu"] - direct["cpu"]) / requests, 5, "ms", at_most=1)
    yield Measure("ten times the episodes, time", many["seconds"], few["seconds"], "s", at_most=10)
    yield Measure("ten times the episodes, memory", many["mib"], few["mib"], "MiB", at_most=10)
    answered = min(results[2]["turns"] for results in rounds)
    yield Measure("ten times the episodes, requests answered", answered, 10 * requests, "", at_least=1)


async def converse(question: str, ask: Callable[[list[Any]], Awaitable[dict[str, Any]]]) -> str:
    """Hold a conversation of `TURNS` requests, of which all but the last end in a call."""
    messages = [{"role": "system", "content": "You solve. " * 40}, {"role": "user", "content": question}]
    while "tool_calls" in (message := await ask(messages)):
        messages += [message, {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "7"}]
    return str(message["content"])


async def serve_programs() -> None:
    """Run a program for each line of the input, with no retries, and print its address when it has ended."""
    import aiohttp

    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    lines = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(lines), sys.stdin)

    async def ask(url: str, key: str, messages: list[Any]) -> dict[str, Any]:
        body, headers = {"model": "solver", "messages": messages, "tools": _TOOLS}, {"authorization": f"Bearer {key}"}
        async with http.post(f"{url}/chat/completions", json=body, headers=headers) as response:
            return (await response.json())["choices"][0]["message"]

    async def program(url: str, key: str, question: str) -> None:
        try:
            await converse(question, functools.partial(ask, url, key))
        finally:
            print(url, flush=True)

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        await asyncio.gather(*[asyncio.ensure_future(program(*line.decode().split())) async for line in lines])


async def measure(way: str, episodes: int) -> dict[str, float]:
    """Return the cost of so many episodes. No answer is given until all of them are waiting for their first."""
    from verl_arena import Problem, Team
    from verl_arena.arena import Arena
    from verl_arena.hydra_config.compose import compose
    from verl_arena.hydra_config.settings import settings_of
    from verl_arena.plugins.startup import collect_less_often
    from verl_arena.tools.testing import Scripted, byte_tokenizer

    collect_less_often()  # as an episode worker does
    programs = await asyncio.create_subprocess_exec(*_MODULE, "programs", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    ended: dict[str, asyncio.Event] = {}

    async def hear_programs() -> None:
        assert programs.stdout
        async for line in programs.stdout:
            ended.pop(line.decode().strip()).set()

    async def by_gateway(problem: Problem, team: Team) -> str:
        assert programs.stdin
        ended[team.base_url] = event = asyncio.Event()
        programs.stdin.write(f"{team.base_url} {team.api_key} {problem.text}\n".encode())
        await event.wait()
        return "7"

    async def by_say(problem: Problem, team: Team) -> str:
        async def ask(messages: list[Any]) -> dict[str, Any]:
            return (await team.solver.say(messages, tools=_TOOLS, run_tools=False)).message

        await converse(problem.text, ask)
        return "7"

    class AllAtOnce(Scripted):
        missing, all_wait = 0, asyncio.Event()

        async def generate(self, *request: Any) -> Any:
            self.missing -= 1
            if self.missing <= 0:
                self.all_wait.set()
            await self.all_wait.wait()
            self.calls.clear()
            return await super().generate(*request)

    def script(policy: str, prompt: str, seed: int) -> str:
        return "It is 7." if prompt.count("<result>\n7") == TURNS - 1 else f"<calculate>{seed} + 4</calculate>"

    config = compose(
        ["+recipe=grpo", "hardware=cpu", "data.max_prompt_length=4096", "++arena.roles.solver.examples=[]"]
    )
    arena = Arena(settings_of(config), tokenizer := byte_tokenizer())
    arena.sampler = sampler = AllAtOnce(script, tokenizer)
    arena.workflow = by_gateway if way == "gateway" else by_say
    hearing = asyncio.ensure_future(hear_programs())

    async def turns_of(count: int) -> int:
        sampler.missing = count
        sampler.all_wait.clear()
        groups = await asyncio.gather(*(arena.train(Problem(f"{n}+4?", "7"), 8, 1) for n in range(count // 8)))
        return sum(len(episode.training_turns()) for group in groups for episode in group)

    await turns_of(8)
    before, started, cpu = _mib("VmRSS"), time.perf_counter(), time.process_time()
    turns = await turns_of(episodes)
    cost = {"turns": turns, "seconds": time.perf_counter() - started, "cpu": time.process_time() - cpu}
    peak = _mib("VmHWM")
    assert programs.stdin
    programs.stdin.close()
    await asyncio.gather(hearing, programs.wait(), arena.close())
    return cost | {"mib": peak - before}


def _mib(field: str) -> float:
    """Read the kernel's count of resident memory. `getrusage` would carry over the peak of the parent process."""
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) / 1024


if __name__ == "__main__":
    if sys.argv[1] == "programs":
        asyncio.run(serve_programs())
    else:
        print(json.dumps(asyncio.run(measure(sys.argv[1], int(sys.argv[2])))))
