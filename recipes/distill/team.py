"""A team as the teacher: one model reads what the team said, and scores a student that has not seen it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from verl_arena import ArenaError, Course, Episode, Play, Problem, Turn, after_reasoning, fill, read_episodes
from verl_arena.recipes.distill.recipe import Distill

TRANSCRIPT = "transcript"
"""The key in a problem's `extra`."""


@dataclass
class DistillTeam(Distill):
    team: str | None = None
    """The episodes of the team to distill: its run folder, or a file written by `verl-arena eval --episodes`."""
    prompt: str = "{transcript}\n\n{input}"
    """The template of the last message in the teacher's prompt.

    `{transcript}` is the team's transcript, and `{input}` is the last message in the student's prompt.
    """

    def check(self) -> None:
        super().check()
        if not self.team:
            raise ArenaError("Name the team's run folder, or a file of its episodes, with arena.recipe.team.")
        if "{transcript}" not in self.prompt:
            raise ArenaError("arena.recipe.prompt has no {transcript}, so the teacher would not read it.")

    def course(self) -> Course:
        train, val = (_with_transcripts(read_episodes(self.team or "", split)) for split in ("train", "val"))
        solved = [problem for problem in train if TRANSCRIPT in problem.extra]
        if not solved:
            raise ArenaError(f"The team solved no training problem in {self.team}, so it has nothing to teach.")
        line = (
            f"data        the {len(solved)} problems that the team solved, of {len(train)}: "
            "data.train_files is not read"
        )
        return Course(solved, val, header=[line])

    async def teachers_logprobs(self, play: Play, turn: Turn) -> list[float] | None:
        transcript = play.problem.extra.get(TRANSCRIPT)
        if transcript is None:
            return None
        *earlier, last = turn.messages
        content = fill(self.prompt, {TRANSCRIPT: transcript, "input": last["content"]})
        teacher = self.options.teacher_for(play.problem.source)
        return await play.logprobs(turn, teacher, [*earlier, {**last, "content": content}], quotes=[transcript])


def _with_transcripts(episodes: Iterable[Episode]) -> list[Problem]:
    """Return each problem once, with the transcript of its best success if it has one. Of equals, that is the last."""
    problems: dict[str, Problem] = {}
    best: dict[str, float] = {}
    for episode in episodes:
        problem, score = episode.problem, episode.grade.score
        problems.setdefault(problem.id, problem)
        if score is not None and not episode.grade.failed and score >= best.get(problem.id, score):
            best[problem.id] = score
            transcript = "\n\n".join(map(_said, episode.turns))
            problems[problem.id] = replace(problem, extra=problem.extra | {TRANSCRIPT: transcript})
    # In self-play, those without a ground truth are the challenger's prompts.
    return [problem for problem in problems.values() if problem.answer is not None] or list(problems.values())


def _said(turn: Turn) -> str:
    """A turn's calls and its message, without its reasoning."""
    calls = [f"{call.name}({call.argument}) gave {call.result}" for call in turn.calls]
    calls += [f"{call['function']['name']}({call['function']['arguments']})" for call in turn.tool_calls]
    message = (after_reasoning(turn.exchanges[-1] if turn.exchanges else turn.text) or "").strip()
    return f"{turn.role}: " + "\n".join(filter(None, [*calls, message]))
