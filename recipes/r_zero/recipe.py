"""R-Zero's phases, its majority labels, and the pool of questions that the solver trains on."""

import asyncio
import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from verl_arena import ArenaError, Count, Course, Episode, Grade, Play, Problem, SelfPlay, Share, Team, Turn, last_block
from verl_arena.recipes.r_zero.rewards import MALFORMED, cluster_shares, uncertainty
from verl_arena.reward_fns.answers import majority, stated_answer

QUESTION = "r_zero"
"""The source of a question that the challenger wrote."""
_SUM = re.compile(r"What is (\d{1,18}) *([-+*x]) *(\d{1,18}) *\?")
_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "x": operator.mul}


@dataclass
class RZero(SelfPlay):
    votes: Count = 10
    """The number of solver answers that are sampled for the majority vote on a question."""
    band: tuple[Share, Share] = (0.3, 0.8)
    """A question enters the solver's pool if its majority answer's share of the votes is in this range."""
    cluster_distance: Share = 0.5
    """The mean BLEU distance up to which clusters of questions are merged for the repetition penalty."""
    question_tokens: Count = 1024
    """The maximum length of a question, in tokens. A longer question counts as malformed."""

    def check(self) -> None:
        super().check()
        if self.band[0] > self.band[1]:
            raise ArenaError(f"arena.recipe.band must be [lowest, highest], not {list(self.band)}.")

    def course(self) -> Course:
        course, episodes = super().course(), self.batch_size * self.settings.samples
        line = (
            f"generations at most {episodes * (1 + self.votes):,} per challenger step, {episodes:,} per solver step, "
            f"and {self.proposals * (1 + self.votes):,} per pool"
        )
        return replace(course, header=[*course.header, line])

    def question_in(self, text: str) -> str | None:
        """Override this and `answer_in` if your prompts ask for other formats."""
        return last_block(text, "question")

    def answer_in(self, text: str) -> str | None:
        return stated_answer(text)

    def true_answer(self, question: str) -> str | None:
        """Override this with a program that can solve your challenger's questions. This one knows `What is 3 + 4?`."""
        found = _SUM.fullmatch(question)
        return str(_OPERATORS[found[2]](int(found[1]), int(found[3]))) if found else None

    async def workflow(self, problem: Problem, team: Team) -> Turn:
        return await (team.challenger if self.is_proposal(problem) else team.solver).say(final=True)

    async def grade(self, play: Play, turn: Turn) -> Grade | None:
        """A question is right if it is in the band. An answer goes to the reward function, if there is a label."""
        if turn.role == "solver":
            return Grade(None, False) if play.problem.answer is None else None
        question = self.question_in(turn.text)
        if not question or self.chat.cut(question, self.question_tokens) != question:
            return Grade(0.0, False)
        label, share = await self._vote(play, question)
        is_in_band = label is not None and self.band[0] <= share <= self.band[1]
        return Grade(uncertainty(share), is_in_band, {"question": question, "label": label, "majority": share})

    async def measure(self, play: Play) -> None:
        problem, grade, stats = play.problem, play.episode.grade, play.episode.stats
        if self.is_proposal(problem):
            stats |= {"r_zero/well_formed": "question" in grade.details, "r_zero/in_band": bool(grade.correct)}
            stats |= self._check_label(grade.details.get("question", ""), grade.details.get("label"))
        elif problem.source == QUESTION:
            stats |= self._check_label(problem.text, problem.answer)
        else:
            # No program can check most questions, but a vote on a validation problem has a ground truth.
            label, _ = await self._vote(play, problem.text)
            voted = await play.grade(Turn("solver", f"\\boxed{{{label}}}" if label else ""))
            stats["r_zero/label_acc"] = bool(voted.correct)

    def credit_step(self, step: int, episodes: Sequence[Episode]) -> None:
        proposals = [episode for episode in episodes if self.is_proposal(episode.problem)]
        well_formed = [episode for episode in proposals if "question" in episode.grade.details]
        shares = cluster_shares([episode.grade.details["question"] for episode in well_formed], self.cluster_distance)
        for episode in proposals:
            episode.final.pay(malformed=MALFORMED)
        for episode, share in zip(well_formed, shares, strict=True):
            episode.final.pay(uncertainty=episode.grade.score or 0.0, repetition=-share)

    def problem_from(self, proposal: Episode) -> Problem | None:
        details = proposal.grade.details
        return Problem(details["question"], details["label"], source=QUESTION) if proposal.grade.correct else None

    async def _vote(self, play: Play, question: str) -> tuple[str | None, float]:
        """Return the solver's commonest answer, and its share of all votes, those without an answer included."""
        unlabelled = Problem(question, source=QUESTION)
        ballots = await asyncio.gather(*(play.aside(unlabelled, vote, training=True) for vote in range(self.votes)))
        answers = [self.answer_in(ballot.final.text) for ballot in ballots]
        winners = majority(answers)
        return answers[winners[0]] if winners else None, len(winners) / self.votes

    def _check_label(self, question: str, label: str | None) -> dict[str, float]:
        if label is None:
            return {}
        truth = self.true_answer(question)
        accuracy = {} if truth is None else {"r_zero/label_acc": len(majority([label, truth])) == 2}
        return {"r_zero/label_checked": truth is not None, **accuracy}
