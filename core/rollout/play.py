"""One episode being played: what a credit rule or a recipe works with, counterfactual replays included."""

import random
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from verl_arena.errors import ArenaError
from verl_arena.rollout.game import check_game, cut_short, forfeited, group_seats, payoffs_of
from verl_arena.rollout.history import History
from verl_arena.rollout.speaker import Listener, Models, Speaker
from verl_arena.rollout.team import IllegalMove, Record, Request, Speak, Team, TooManyTurns
from verl_arena.settings.game import GameSettings
from verl_arena.settings.run import Settings
from verl_arena.text.chat import Chat
from verl_arena.text.prompts import PromptTooLong, messages_for
from verl_arena.text.verdicts import read_verdict
from verl_arena.types.episode import Episode, Outcome
from verl_arena.types.match import BASE
from verl_arena.types.problem import Problem
from verl_arena.types.sampling import Sampling
from verl_arena.types.turn import Grade, Turn
from verl_arena.utils.loading import user_traceback
from verl_arena.utils.seeds import derive_seed

Workflow = Callable[[Problem, Team], Awaitable[Any]]


@dataclass(frozen=True)
class Rules:
    """How an episode goes, whoever plays it."""

    settings: Settings
    workflow: Workflow
    grade: Callable[["Play", Turn], Awaitable[Grade]]
    game: GameSettings | None = None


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
    """The first policy's tokenizer, to count or cut text with."""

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
        self.chat = models.chats.main
        self._rules = rules
        self._models = models
        self._seating = seating
        self._policies = rules.settings.policies
        self._speaker = Speaker(models, rules.settings.seats, rules.settings.max_prompt_tokens)
        self._limits: Mapping[str, Any] = {}
        self._requests: dict[Turn, Request] = {}
        self._history = History() if training and rules.settings.arena.branching else None

    @property
    def cost(self) -> Mapping[str, int]:
        """So far: `generations`, `tokens` and `gradings`, and counts of what went wrong."""
        return self._speaker.memo.cost

    def count(self, **counts: int) -> None:
        """Add to the counts in `cost`."""
        self._speaker.memo.cost.update(counts)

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
            if request.moves and not turn.allowed:
                turn.trainable = False  # It had no choice.
            self._requests[turn] = request
            return turn

        self.episode = await self._run(speak)
        if self.episode.outcomes:
            check_game(self.settings)
            group_seats(self.episode, self._seating, self._rules.game or GameSettings())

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

    def limit_generations(self, budget: int) -> None:
        """Asking for more than this many, from now on, raises an ArenaError."""
        self._speaker.memo.limit_generations(budget)

    async def answer(self, limits: Mapping[str, Any], listener: Listener | None = None) -> tuple[Turn, list[Turn]]:
        """Run the workflow without grading, under a client's sampling settings. Returns the answer and all turns."""
        self._limits = limits
        self._speaker.listener = listener
        try:
            final, record = await self._converse(self._speak)
        finally:
            self._speaker.memo.abandon()
        if isinstance(final, Outcome):
            raise ArenaError("The workflow is a game, which has payoffs and no answer.")
        return final, record.turns

    async def grade(self, turn: Turn) -> Grade:
        """Grade any turn's text as an answer to the problem."""

        async def grade() -> Grade:
            self._speaker.memo.cost.update(gradings=1)
            return await self._rules.grade(self, turn)

        key = ("grade", self.problem.id, turn.text, *turn.calls)
        result = await self._speaker.memo.once(key, grade)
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
                return await self._baseline(request, draw, replayed=True)
            return await self._speak(request, draw, replayed=True)

        try:
            return await self._run(speak)
        except TooManyTurns:
            # As when a loop waits for the approval of a role that has been silenced.
            self._speaker.memo.cost.update(endless_replays=1)
            return Episode(self.problem, self.sample, turns=[], final=Turn("", ""), grade=Grade(0.0, correct=False))
        except ArenaError:
            raise
        except Exception:
            absent = f" without {', '.join(sorted(without))} (see arena.roles.NAME.baseline)" if without else ""
            raise ArenaError(f"A replay of problem {self.problem.id}{absent} failed.\n{user_traceback()}") from None

    async def resample(self, turn: Turn, draw: int) -> Turn:
        """Another answer to the prompt of one of the episode's turns."""
        return await self._speak(self._requests[turn], "resample", draw, replayed=True)

    async def odds(self, role: str, prompt: str, choices: Sequence[str]) -> dict[str, float]:
        """Each choice's chance, if `say(prompt, choices=choices)` were the role's first turn."""
        found: dict[str, float] = {}

        async def speak(request: Request) -> Turn:
            found.update(await self._speaker.odds(request, self.problem, self._seating[role], self._sampling(role)))
            return Turn(role, request.moves[0])

        team = Team(self.settings.roles, self.problem, Record(speak, 1, None, random.Random(0)))
        await team[role].say(prompt, choices=choices)
        return found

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
        self._speaker.memo.cost.update(unreadable_verdicts=1)
        return None

    def _branch(self, sample: int, history: History) -> "Play":
        branch = Play(self._rules, self._models, self.problem, sample, self.step, self._seating, self.training)
        branch._speaker.memo = self._speaker.memo.fork()
        branch._history = history
        return branch

    def _learns(self, role: str) -> bool:
        return self._seating.get(role, BASE) in self._policies and self.settings.roles[role].train

    def _seed_of(self, sample: int | None, *parts: str | int) -> int:
        """None is this play's own sample."""
        sample = self.sample if sample is None else sample
        return derive_seed(self.settings.arena.seed, self.step, self.problem.id, sample, *parts)

    async def _run(self, speak: Speak) -> Episode:
        final, record = await self._converse(speak)
        turns, choices = record.turns, record.choices
        if isinstance(final, Turn):
            return Episode(self.problem, self.sample, turns, final, await self.grade(final), choices=choices)
        last = turns[-1] if turns else Turn("", "")
        episode = Episode(self.problem, self.sample, turns, last, Grade(None, correct=False), choices=choices)
        return replace(episode, outcomes=payoffs_of(final, self.settings), ending=final.ending)

    async def _converse(self, speak: Speak) -> tuple[Turn | Outcome, Record]:
        root = self._history.root if self._history else None
        rng = random.Random(self._seed_of(root, "choose")) if self.training else None
        record = Record(speak, self.settings.arena.max_turns, rng, random.Random(self._seed_of(root, "chance")))
        game = self._rules.game
        try:
            final = await self._rules.workflow(self.problem, Team(self.settings.roles, self.problem, record))
        except IllegalMove as error:
            if not game:
                raise ArenaError(str(error)) from None
            final = forfeited(error.turn.role, game, self.settings)
        except (TooManyTurns, PromptTooLong):
            # If not even the first prompt fits, no game could be played.
            if not (game and record.turns):
                raise
            final = cut_short(game, self.settings)
        if game and not isinstance(final, Outcome):
            raise ArenaError(f"A game's workflow returns an Outcome, not {type(final).__name__}.")
        if not isinstance(final, Turn | Outcome):
            raise ArenaError(
                f"A workflow returns the Turn that holds its answer, or an Outcome, not {type(final).__name__}."
            )
        return final, record

    async def _speak(
        self, request: Request, *draw: str | int, policy: str | None = None, replayed: bool = False
    ) -> Turn:
        """A draw of 0 has the seed of the episode itself."""
        role = request.role
        if policy is None and role not in self._models.endpoints:
            policy = self._seating[role]
        said_by = self._history.sample_of(request) if self._history else None
        seed = self._seed_of(said_by, role, request.occurrence, *(part for part in draw if part))
        turn = await self._speaker.speak(request, self.problem, policy, self._sampling(role), seed, replayed)
        turn.group = f"{self.problem.id}/{role}/{request.occurrence}"
        return turn

    def _sampling(self, role: str) -> Sampling:
        """A client may shorten a role's answers, but not lengthen them."""
        own = self.settings.sampling_for(role, self.training)
        asked = replace(own, **self._limits)
        return replace(asked, max_tokens=min(own.max_tokens, asked.max_tokens))

    async def _baseline(self, request: Request, draw: int, replayed: bool = False) -> Turn:
        kind = self.settings.roles[request.role].baseline
        if kind == "base":
            # A fresh adapter equals the base, so with the role's own seed every credit would be 0 for ever.
            base = self.settings.base_of(self._seating[request.role])
            return await self._speak(request, "baseline", draw, policy=base, replayed=replayed)
        text = ""
        if request.moves:
            text = random.Random(self.seed(request.role, request.occurrence, "baseline", draw)).choice(request.moves)
        elif kind == "pass_on" and request.heard:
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
        policy = None if seat.endpoint else self.settings.base_in(judge)
        return await self._speaker.speak(request, problem, policy, sampling, self.seed(judge, draw))
