"""A program on the openai client. Each agent hands the calculator one sum, whose result is that agent's answer.

No agent has to learn how to mark an answer, so a gain is in choosing the sum.
"""

import json
import math
import re
from typing import Any

from openai import AsyncOpenAI

from verl_arena import Play, Problem, Team

SOLVER = "Solve the word problem with one call of the calculator."
CHECKER = "A colleague has tried this word problem, and may be wrong. Solve it with one call of the calculator."
CALCULATOR: Any = {
    "type": "function",
    "function": {
        "name": "calculate",
        "description": "Works out a sum such as 12 * (3 + 4).",
        "parameters": {"type": "object", "properties": {"expression": {"type": "string"}}, "required": ["expression"]},
    },
}


def worked(message: dict[str, Any]) -> str:
    """Return the first call's sum with its result, or the message's text if it has no call."""
    if not message.get("tool_calls"):
        return message.get("content") or ""
    expression = str(json.loads(message["tool_calls"][0]["function"]["arguments"]).get("expression"))
    # Models write this text, so only arithmetic may reach eval.
    if not re.fullmatch(r"[\d .+\-*/()]{1,200}", expression) or "**" in expression:
        return "not a sum"
    try:
        return f"{expression} = {eval(expression):.10g}"
    except (SyntaxError, TypeError, ArithmeticError):
        return "not a sum"


async def ask(team: Team, agent: str, system: str, task: str) -> str:
    messages: Any = [{"role": "system", "content": system}, {"role": "user", "content": task}]
    async with AsyncOpenAI(base_url=team.base_url, api_key=team.api_key) as client:
        reply = await client.chat.completions.create(model=agent, messages=messages, tools=[CALCULATOR])
    return worked(reply.choices[0].message.model_dump())


async def alone(problem: Problem, team: Team) -> str:
    return await ask(team, "solver", SOLVER, problem.text)


async def checked(problem: Problem, team: Team) -> str:
    draft = await alone(problem, team)
    return await ask(team, "checker", CHECKER, f"{problem.text}\n\nThe colleague's try: {draft}")


def is_right(answer: str, gold: Any) -> bool:
    """The answer's last number counts."""
    numbers = re.findall(r"-?\d+(?:\.\d+)?", answer.replace(",", ""))
    return bool(numbers) and math.isclose(float(numbers[-1]), float(gold))


async def compute_score(data_source: str, solution_str: str, ground_truth: Any, extra_info: Any = None) -> float:
    return float(is_right(solution_str, ground_truth))


async def own_answer(play: Play) -> None:
    """Pay each agent for its own answer, whatever the other said."""
    for turn in play.episode.turns:
        turn.pay(own=float(is_right(worked(turn.message), play.problem.answer)))
