"""Grading an answer against a rubric: a judge says Yes or No to each criterion, in a call of its own."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any

from verl_arena.data.golds import by_plain_key, from_json_text
from verl_arena.errors import ArenaError
from verl_arena.samplers.endpoint import ChatEndpoint
from verl_arena.settings.arena import EndpointSettings
from verl_arena.text.prompts import fill
from verl_arena.text.reasoning import after_reasoning, last_block
from verl_arena.text.verdicts import YES_OR_NO, read_verdict
from verl_arena.types.sampling import Sampling
from verl_arena.utils.secrets import remember

PROMPT = (
    "Task: {task}\n\nAnswer: {answer}\n\nRequirement: {criterion}\n\n"
    "Does the answer meet the requirement? Say Yes or No."
)


def rubric_score(verdicts: Sequence[bool | None], weights: Sequence[float] | None = None) -> float | None:
    """The weighted share of criteria met. An unreadable verdict counts 0; with over half of them there is no score."""
    if 2 * sum(verdict is None for verdict in verdicts) > len(verdicts):
        return None
    weights = weights or [1.0] * len(verdicts)
    return sum(weight for weight, met in zip(weights, verdicts, strict=True) if met) / sum(weights)


async def judge_criteria(criteria: Sequence[str], ask: Callable[[str], Awaitable[str | None]]) -> list[bool | None]:
    return [None if verdict is None else verdict == "Yes" for verdict in await asyncio.gather(*map(ask, criteria))]


async def compute_score(
    data_source: str,
    solution_str: str,
    ground_truth: Any,
    extra_info: dict[str, Any] | None = None,
    url: str | None = None,
    model: str | None = None,
    api_key_env: str | None = None,
    prompt: str = PROMPT,
    max_tokens: int = 512,
    **unused: Any,
) -> dict[str, Any]:
    """The judge is an OpenAI-compatible endpoint. The gold is a list of criteria, or `{criteria, weights, task}`.

    Plain verl needs a number, so an answer without a score gets 0 and `unscored`. verl-arena leaves it out.
    """
    _refuse_a_key(unused)
    criteria, weights, task = read_gold(ground_truth)
    task = task or str((extra_info or {}).get("question", ""))
    answer = last_block(solution_str, "answer") or (after_reasoning(solution_str) or "").strip()
    judge = _endpoint(url, model, api_key_env)

    async def ask(criterion: str) -> str | None:
        content = fill(prompt, {"task": task, "answer": answer, "criterion": criterion})
        for temperature in (0.0, 1.0):
            reply = await judge.reply([{"role": "user", "content": content}], Sampling(max_tokens, temperature), 0)
            if verdict := read_verdict(reply.text, YES_OR_NO):
                return verdict
        return None

    try:
        verdicts: Sequence[bool | None] = await judge_criteria(criteria, ask) if answer else [False] * len(criteria)
    finally:
        await judge.close()
    score = rubric_score(verdicts, weights)
    return {"score": score or 0.0, "unscored": float(score is None), "unreadable": float(verdicts.count(None))}


def check(url: str | None = None, model: str | None = None, api_key_env: str | None = None, **rest: Any) -> None:
    _refuse_a_key(rest)
    unknown = [name for name in rest if name not in ("prompt", "max_tokens")]
    if unknown:
        raise ArenaError(f"The rubric reward has no option {unknown[0]!r}.")
    _endpoint(url, model, api_key_env)


def _refuse_a_key(options: dict[str, Any]) -> None:
    if options.get("api_key"):
        remember(str(options["api_key"]))
        raise ArenaError("The rubric reward has no option 'api_key'. Name the variable that holds it in `api_key_env`.")


def _endpoint(url: str | None, model: str | None, api_key_env: str | None) -> ChatEndpoint:
    if not url or not model:
        raise ArenaError("The rubric reward needs the options `url` and `model` of an OpenAI-compatible judge.")
    return ChatEndpoint(EndpointSettings(url, model, api_key_env), "rubric")


def read_gold(gold: Any) -> tuple[list[str], list[float] | None, str]:
    """A rubric's criteria, their weights if it has any, and its task or else no text."""
    parsed = from_json_text(gold)
    fields = by_plain_key(parsed) if isinstance(parsed, dict) else {"criteria": parsed}
    criteria = fields.get("criteria")
    weights = None if fields.get("weights") is None else list(fields["weights"])
    if isinstance(criteria, str):
        criteria = [line.strip() for line in criteria.splitlines() if line.strip()]
    criteria = list(criteria) if isinstance(criteria, Iterable) else []
    if not criteria or not all(isinstance(criterion, str) for criterion in criteria):
        raise ArenaError(f"The rubric reward's ground truth must hold a list of criteria, not {gold!r:.200}.")
    if weights and (len(weights) != len(criteria) or min(weights) < 0 or not sum(weights)):
        raise ArenaError(f"A rubric needs a weight of 0 or more for each criterion, not {weights}.")
    return criteria, weights, fields.get("task") or ""
