"""A workflow in which a role speaks a varying number of times, so that its result depends on how turns are grouped."""


async def revise(problem, team):
    answer = await team.solver.say()
    for _ in range(team.rng.randint(0, 2)):
        answer = await team.solver.say(f"{problem.text} You said {answer.text}. Try again.")
    return answer
