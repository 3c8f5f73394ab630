"""Grading a challenger's task by gates, a rubric and the solver's attempts, and grading a solver's answer."""

import asyncio
from typing import Any

from verl_arena import YES_OR_NO, Grade, Play, Turn, fill, last_block
from verl_arena.recipes.scope import searches
from verl_arena.recipes.scope.problems import HELD_OUT, task_problem
from verl_arena.recipes.scope.rewards import difficulty, read_rubric, tent
from verl_arena.recipes.scope.settings import Options
from verl_arena.reward_fns.rubric import judge_criteria, rubric_score

NO_TASK, ENTITIES, GROUNDED, NO_RUBRIC, NO_ANSWER = "no task", "entity gate", "grounding gate", "no rubric", "no answer"
EXAMINER = "examiner"


async def grade_answer(options: Options, play: Play, turn: Turn) -> Grade:
    task = play.problem.text
    criteria = play.problem.answer
    answer = last_block(turn.text, "answer")
    if answer is None:
        return Grade(0.0, False, {"answered": False})

    async def ask(criterion: str) -> str | None:
        judge = _judge(play, "grader")
        return await _verdict(play, judge, options.prompts.criterion, task=task, answer=answer, criterion=criterion)

    verdicts = await judge_criteria(criteria, ask)
    by_place = [*options.criterion_weights, *[1.0] * len(criteria)][: len(criteria)]
    score = rubric_score(verdicts, play.problem.extra.get("weights") or by_place)
    return Grade(score, all(verdicts), {"answered": True, "criteria": criteria, "verdicts": verdicts})


async def grade_task(options: Options, play: Play, turn: Turn) -> Grade:
    """The details say where the task was `lost`, if it was. A held-out passage gets the score of the solver."""
    details = await _vet(options, play, turn)
    if "lost" in details:
        return Grade(None if play.problem.source == HELD_OUT else 0.0, False, details)
    task = task_problem(play.problem, details["task"], details["criteria"])
    if play.problem.source == HELD_OUT:
        attempt = (await play.aside(task, play.sample)).grade
        return Grade(attempt.score, attempt.correct, details)
    count = play.problem.extra["attempts"]
    attempts = await asyncio.gather(*(play.aside(task, play.sample * count + n) for n in range(count)))
    scores = [attempt.grade.score if attempt.grade.details["answered"] else None for attempt in attempts]
    if (g := difficulty(scores)) is None:
        return Grade(0.0, False, details | {"lost": NO_ANSWER})
    low, high = options.pool.band
    # A mean of thirds or fifths may miss an edge that it is on by a rounding error.
    kept = low - 1e-9 <= g <= high + 1e-9
    return Grade(tent(g, options.challenger.target), kept, details | {"g": g, "attempts": scores})


async def _vet(options: Options, play: Play, turn: Turn) -> dict[str, Any]:
    prompts = options.prompts
    task = last_block(turn.text, "task")
    if task is None:
        return {"lost": NO_TASK}
    details: dict[str, Any] = {"task": task}
    passage = play.chat.cut(play.problem.text, options.challenger.passage_tokens)
    if options.gates:
        entities, grounded = await asyncio.gather(
            _verdict(play, "gate", prompts.entities, task=task),
            _verdict(play, "gate", prompts.grounded, task=task, passage=passage),
        )
        details |= {"entities": entities == "Yes", "grounded": grounded == "Yes"}
        if not (details["entities"] and details["grounded"]):
            return details | {"lost": GROUNDED if details["entities"] else ENTITIES}
    retrieved = searches.retrieved(turn, options)
    question = fill(prompts.rubric, {"task": task, "passage": passage, "retrieved": retrieved})
    written = await play.ask(_judge(play, "rubric_writer"), [retrieved, task], input=question)
    criteria = read_rubric(written.text, *options.criteria)
    return details | ({"criteria": criteria} if criteria else {"lost": NO_RUBRIC, "rubric_text": written.text})


def _judge(play: Play, in_training: str) -> str:
    """A solver can learn to please the judge that it is trained against, so validation may have its own."""
    return EXAMINER if not play.training and EXAMINER in play.settings.seats else in_training


async def _verdict(play: Play, judge: str, template: str, **fields: str) -> str | None:
    return await play.verdict(judge, YES_OR_NO, list(fields.values()), input=fill(template, fields))
