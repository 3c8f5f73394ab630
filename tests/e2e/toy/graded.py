"""A reward with partial credit, and a loop whose role is graded a varying number of times."""

import string
import zlib

from verl_arena import Recipe


def letters(data_source, solution_str, ground_truth, extra_info=None):
    """It never reaches 1."""
    share = sum(character in string.ascii_letters for character in solution_str) / max(1, len(solution_str))
    return {"score": 0.9 * share, "has_digit": any(character.isdigit() for character in solution_str)}


def rarely(data_source, solution_str, ground_truth, extra_info=None):
    return float(zlib.crc32(f"{solution_str}{ground_truth}".encode()) % 3 == 0)


async def once(problem, team):
    return await team.solver.say()


class Retry(Recipe):
    """The solver tries until it is correct, up to four times, and every attempt is graded."""

    async def workflow(self, problem, team):
        if problem.answer == 3:
            raise KeyError("<b>not this problem</b>")
        for attempt in range(4):
            turn = await team.solver.say(f"{problem.text} Attempt {attempt + 1}.")
            if rarely("", turn.text, problem.answer):
                break
        return turn

    async def measure(self, play):
        for turn in play.episode.turns:
            await play.grade(turn)
