"""One episode being played: what a credit rule or a recipe works with, counterfactual replays included."""

import random
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from verl_arena.episode import BASE, Episode, Grade, Turn
from verl_arena.errors import ArenaError
from verl_arena.play.history import History
from verl_arena.play.speaker import Models, Speaker
from verl_arena.play.team import Record, Request, Speak, Team, TooManyTurns
from verl_arena.problem import Problem
from verl_arena.sampling import Sampling
from verl_arena.settings import Settings
from verl_arena.text.chat import Chat
from verl_arena.text.prompts import messages_for
from verl_arena.text.verdicts import read_verdict
from verl_arena.utils.loading import user_traceback
from verl_arena.utils.seeds import derive_seed

Workflow = Callable[[Problem, Team], Awaitable[Any]]


@dataclass(frozen=True)
class Rules:
    """How an episode goes, whoever plays it."""

    settings: Settings
    workflow: Workflow
    grade: Callable[["Play", Turn], Awaitable[Grade]]


class Play:
    """One episode, and the means to ask what would have happened otherwise.

    Within a play, equal generations, tool calls and gradings are made once, also when replays run concurrently.
    """

    episode: Episode
    """The episode as it was played."""
    problem: Problem
    """What the team was asked."""
    sample: int
    """Which of the problem's episodes this is, from 0."""
    step: int
    """The training step, from 1. It is 0 in validation."""
    training: bool
    """False in validation, `eval` and `serve`."""
    settings: Settings
    """The run's parsed config. `settings.roles` is the team."""
    chat: Chat
    """The model's tokenizer, to count or cut text with."""

    def __init__(
        self,
        rules: Rules,
        models: Models,
        problem: Problem,
        sample: int,
        step: int,
        seating: Mapping[str, str],
        training: bool,
    ) -> None:
        self.problem = problem
        self.sample = sample
        self.step = step
        self.training = training
        self.settings = rules.settings
        self.chat = models.chat
        self._rules = rules
        self._models = models
        self._seating = seating
        self._speaker = Speaker(models, rules.settings.seats, rules.settings.max_prompt_tokens)
        self._limits: Mapping[str, Any] = {}
        self._requests: dict[Turn, Request] = {}
        self._history = History() if training and rules.settings.arena.branching else None

    @property
    def cost(self) -> Mapping[str, int]:
        """So far: `generations`, `tokens` and `gradings`, and counts of what went wrong."""
        return self._speaker.cost

    def seed(self, *parts: str | int) -> int:
        """A seed of this play's own, the same in every run."""
        return self._seed_of(None, *parts)

    async def start(self, muted: Collection[str] = ()) -> None:
        """Play the episode itself. The `muted` roles follow their baselines."""

        async def speak(request: Request) -> Turn:
            if request.role in muted:
                return await self._baseline(request, draw=0)
            turn = await self._speak(request)
            turn.trainable = self._learns(request.role) and (not self._history or self._history.is_next(request))
            self._requests[turn] = request
            return turn

        self.episode = await self._run(speak)

    def branches(self, samples: Sequence[int]) -> list["Play"]:
        """Plays that repeat this one up to its next turns that learn, at no cost. There are none at its end."""
        asked = list(self._requests.values())
        history = self._history or History()
        while True:
            history = history.continued(asked, self.sample)
            coming = [request.role for request in asked if history.is_next(request)]
            if not coming:
                return []
            if any(map(self._learns, coming)):
                return [self._branch(sample, history) for sample in samples]

    async def answer(self, limits: Mapping[str, Any]) -> tuple[Turn, list[Turn]]:
        """Run the workflow without grading, under a client's sampling settings. Returns the answer and all turns."""
        self._limits = limits
        final, record = await self._converse(self._speak)
        return final, record.turns

    async def grade(self, turn: Turn) -> Grade:
        """Grade any turn's text as an answer to the problem."""

        async def grade() -> Grade:
            self._speaker.cost.update(gradings=1)
            return await self._rules.grade(self, turn)

        key = ("grade", self.problem.id, turn.text, *turn.calls)
        result = await self._speaker.once(key, grade)
        turn.grade = result
        return result

    async def replay(self, without: Collection[str] = (), after: Sequence[Turn] = (), draw: int = 0) -> Episode:
        """Run the workflow again. Its turns are never trained on.

        The roles in `without` follow their baselines, and the turns in `after` are said as they are. The rest keep
        their seeds, unless `draw` is above 0: each number is another set of seeds.
        """
        unknown = [role for role in without if role not in self.settings.roles]
        if unknown:
            team = ", ".join(self.settings.roles)
            raise ArenaError(f"A replay leaves out {unknown[0]!r}, which is not one of {team}.")
        said = {(turn.role, turn.occurrence): turn for turn in after}

        async def speak(request: Request) -> Turn:
            if turn := said.get((request.role, request.occurrence)):
                return replace(turn, trainable=False, reward=None, parts={}, notes={})
            if request.role in without:
                return await self._baseline(request, draw)
            return await self._speak(request, draw)

        try:
            return await self._run(speak)
        except TooManyTurns:
            # As when a loop waits for the approval of a role that has been silenced.
            self._speaker.cost.update(endless_replays=1)
            return Episode(self.problem, self.sample, turns=[], final=Turn("", ""), grade=Grade(0.0, correct=False))
        except ArenaError:
            raise
        except Exception:
            absent = f" without {', '.join(sorted(without))} (see arena.roles.NAME.baseline)" if without else ""
            raise ArenaError(f"A replay of problem {self.problem.id}{absent} failed.\n{user_traceback()}") from None

    async def resample(self, turn: Turn, draw: int) -> Turn:
        """Another answer to the prompt of one of the episode's turns."""
        return await self._speak(self._requests[turn], "resample", draw)

    async def aside(self, problem: Problem, sample: int) -> Episode:
        """Play another problem at this play's cost, as when a task is tried out. It is not trained on."""
        other = Play(self._rules, self._models, problem, sample, self.step, self._seating, self.training)
        other._speaker = self._speaker
        return await other._run(other._speak)

    async def ask(self, judge: str, quotes: Sequence[str] = (), /, **fields: str) -> Turn:
        """Have a judge answer its template. In a prompt that is too long the `quotes` are cut, or else the fields."""
        return await self._consult(judge, fields, quotes)

    async def verdict(
        self, judge: str, choices: Sequence[str], quotes: Sequence[str] = (), /, **fields: str
    ) -> str | None:
        """A judge's pick among words. The base is held to them; an endpoint gets two tries, and then it is None."""
        for draw in (0, 1):
            turn = await self._consult(judge, fields, quotes, choices, draw)
            choice = read_verdict(turn.text, choices)
            if choice is not None:
                return choice
        self._speaker.cost.update(unreadable_verdicts=1)
        return None

    def _branch(self, sample: int, history: History) -> "Play":
        branch = Play(self._rules, self._models, self.problem, sample, self.step, self._seating, self.training)
        branch._speaker = self._speaker.fork()
        branch._history = history
        return branch

    def _learns(self, role: str) -> bool:
        return self._seating.get(role, BASE) != BASE and self.settings.roles[role].train

    def _seed_of(self, sample: int | None, *parts: str | int) -> int:
        """None is this play's own sample."""
        sample = self.sample if sample is None else sample
        return derive_seed(self.settings.arena.seed, self.step, self.problem.id, sample, *parts)

    async def _run(self, speak: Speak) -> Episode:
        final, record = await self._converse(speak)
        turns = record.turns
        grade = await self.grade(final)
        return Episode(self.problem, self.sample, turns, final, grade, choices=record.choices)

    async def _converse(self, speak: Speak) -> tuple[Turn, Record]:
        seed = self._seed_of(self._history.root if self._history else None, "choose")
        rng = random.Random(seed) if self.training else None
        record = Record(speak, self.settings.arena.max_turns, rng)
        team = Team(self.settings.roles, self.problem, record)
        final = await self._rules.workflow(self.problem, team)
        if not isinstance(final, Turn):
            raise ArenaError(f"A workflow returns the Turn that holds its answer, not {type(final).__name__}.")
        return final, record

    async def _speak(self, request: Request, *draw: str | int, policy: str | None = None) -> Turn:
        """A draw of 0 has the seed of the episode itself."""
        role = request.role
        if policy is None and role not in self._models.endpoints:
            policy = self._seating[role]
        said_by = self._history.sample_of(request) if self._history else None
        seed = self._seed_of(said_by, role, request.occurrence, *(part for part in draw if part))
        turn = await self._speaker.speak(request, self.problem, policy, self._sampling(role), seed)
        turn.group = f"{self.problem.id}/{role}/{request.occurrence}"
        return turn

    def _sampling(self, role: str) -> Sampling:
        """A client may shorten a role's answers, but not lengthen them."""
        own = self.settings.sampling_for(role, self.training)
        asked = replace(own, **self._limits)
        return replace(asked, max_tokens=min(own.max_tokens, asked.max_tokens))

    async def _baseline(self, request: Request, draw: int) -> Turn:
        kind = self.settings.roles[request.role].baseline
        if kind == "base":
            # A fresh adapter equals the base, so with the role's own seed every credit would be 0 for ever.
            return await self._speak(request, "baseline", draw, policy=BASE)
        text = ""
        if kind == "pass_on" and request.heard:
            text = request.heard[-1].text
        return Turn(request.role, text, occurrence=request.occurrence)

    async def _consult(
        self, judge: str, fields: dict[str, str], quotes: Sequence[str], choices: Sequence[str] = (), draw: int = 0
    ) -> Turn:
        seat = self.settings.seats[judge]
        # The data's own system prompt is meant for the team.
        problem = replace(self.problem, context=())
        request = Request(
            role=judge,
            occurrence=0,
            messages=messages_for(judge, seat, problem, None, fields),
            quotes=tuple(quotes or fields.values()),
            choices=tuple(choices),
        )
        sampling = self.settings.sampling_for(judge, self.training)
        if draw and sampling.temperature == 0:
            # A greedy judge would say the same again.
            sampling = replace(sampling, temperature=1.0)
        policy = None if seat.endpoint else BASE
        return await self._speaker.speak(request, problem, policy, sampling, self.seed(judge, draw))
