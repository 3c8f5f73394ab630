"""A planner, a solver and a critic."""

from verl_arena import Problem, Team, Turn, after_reasoning


async def plan_solve_check(problem: Problem, team: Team, repairs: int = 0) -> Turn:
    """The critic's answer stands, unless there are repair rounds: in each, the solver answers the critic's review."""
    last = await team.planner.say()
    draft = await team.solver.say(notes=_message(last))
    last = await team.critic.say(draft=_message(draft), final=not repairs)
    for done in range(repairs):
        review = await team.critic.say(draft=_message(last)) if done else last
        last = await team.solver.say(notes=_message(review), final=done == repairs - 1)
    return last


def _message(turn: Turn) -> str:
    """A role's reasoning is its own."""
    return (after_reasoning(turn.text) or "").strip()
