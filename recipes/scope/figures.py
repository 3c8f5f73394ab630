"""SCOPE's figures for one episode."""

from typing import Any

from verl_arena import Play, last_block
from verl_arena.recipes.scope import judging
from verl_arena.recipes.scope.problems import HELD_OUT, PASSAGE


def figures(play: Play) -> dict[str, float]:
    is_challengers = play.problem.source in (PASSAGE, HELD_OUT)
    found = _of_task(play) if is_challengers else _of_answer(play)
    return {f"scope/{name}": value for name, value in found.items() if value is not None}


def _of_task(play: Play) -> dict[str, Any]:
    grade = play.episode.grade
    lost = grade.details.get("lost")
    found = {
        "challenger_searches": search_count(play),
        "task_written": lost != judging.NO_TASK,
        "gate/entities": grade.details.get("entities"),
        "gate/grounded": grade.details.get("grounded"),
    }
    if lost == judging.NO_RUBRIC or "criteria" in grade.details:
        found["rubric_unreadable"] = lost == judging.NO_RUBRIC
    found["difficulty"] = grade.details.get("g")
    if play.problem.source == PASSAGE:
        found["in_band"] = grade.correct
    else:
        found["rubric"] = grade.score
    return found


def _of_answer(play: Play) -> dict[str, Any]:
    turn, grade = play.episode.final, play.episode.grade
    opening = play.problem.extra.get("opening")
    results = [" ".join(call.result.split()) for call in turn.calls]
    return {
        "searches": search_count(play),
        "answered": last_block(turn.text, "answer") is not None,
        "answer_tokens": answer_tokens(play),
        "source_retrieved": opening and any(opening in result for result in results),
        "rubric": grade.score if "answered" in grade.details else None,
        "exact_match": grade.details.get("em"),
        "f1": grade.details.get("f1"),
    }


def search_count(play: Play) -> int:
    return sum(call.valid for call in play.episode.final.calls)


def answer_tokens(play: Play) -> int:
    return len(play.chat.encode_text(last_block(play.episode.final.text, "answer") or ""))
