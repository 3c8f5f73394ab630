"""A solver with a tool, who hands over to a checker. It asks for the SDK's default model, through its default API."""

import sys

from agents import Agent, Runner, function_tool, set_tracing_disabled

set_tracing_disabled(True)


@function_tool
def double(n: int) -> str:
    return f"{2 * n}, so hand over"


checker = Agent(name="checker", instructions="You check.")
solver = Agent(name="solver", instructions="You solve.", tools=[double], handoffs=[checker])
print(Runner.run_sync(solver, sys.stdin.read()).final_output)
