"""One episode being played: what a credit rule or a recipe works with, counterfactual replays included."""

import copy
import random
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from verl_arena.errors import ArenaError, EpisodeError
from verl_arena.rollout.conversations import Conversations
from verl_arena.rollout.failing import failing_as, failure_of
from verl_arena.rollout.game import cut_short, forfeited, is_finite, payoffs_of
from verl_arena.rollout.gateway.access import Access, Gateway
from verl_arena.rollout.generator import Generator, Listener, Models
from verl_arena.rollout.grading import Grader
from verl_arena.rollout.history import History, counterpart
from verl_arena.rollout.record import IllegalMove, MissedFormat, Record, Request, Speak, TooManyTurns
from verl_arena.rollout.returned import checked_return, source_of
from verl_arena.rollout.team import Role, Team
from verl_arena.settings.game import GameSettings
from verl_arena.settings.run import Settings
from verl_arena.text.chat import Chat
from verl_arena.text.prompts import PromptTooLong, messages_for
from verl_arena.text.verdicts import read_verdict
from verl_arena.types.episode import Ending, Episode, Failure, Outcome
from verl_arena.types.match import BASE, Match
from verl_arena.types.message import Message, spelled_out
from verl_arena.types.problem import Problem
from verl_arena.types.sampling import Sampling
from verl_arena.types.turn import Grade, Turn
from verl_arena.utils.secrets import masked
from verl_arena.utils.seeds import derive_seed
from verl_arena.utils.time_limits import limited
from verl_arena.utils.validation import require_known

Workflow = Callable[[Problem, Team], Awaitable[Any]]
Grouping = Literal["role", "turn", "state"]
"""What a turn is compared with: its role's other episodes, their turns of the same number, or all with its prompt."""


@dataclass(frozen=True)
class Rules:
    """How an episode goes, whoever plays it."""

    settings: Settings
    workflow: Workflow
    grader: Grader
    recipe_grade: Callable[["Play", Turn], Awaitable[Grade | None]] | None
    """The recipe's hook, if it has one."""
    grouping: Grouping
    game: GameSettings | None
    gateway: Gateway
    is_replayable: bool


def not_replayable(by: str) -> ArenaError:
    return ArenaError(
        f"{by} runs the program again, side effects included. If that is safe, set arena.workflow.replayable=true."
    )


class Play:
    """What credit rules and recipe hooks receive: one episode, with methods to grade, replay and judge it.

    Within a `Play`, identical generations, tool calls and gradings are computed once and cached, even when replays run
    concurrently.
    """

    episode: Episode
    """The episode that was rolled out."""
    problem: Problem
    """The problem that the team was given."""
    sample: int
    """The index of this episode among the problem's episodes, counted from 0."""
    step: int
    """The training step, counted from 1. It is 0 in validation."""
    training: bool
    """True in training, and False in validation, `verl-arena eval` and `verl-arena serve`."""
    settings: Settings
    """The run's parsed config. `settings.roles` holds the team's roles."""
    chat: Chat
    """The first policy's tokenizer, for counting tokens or truncating text."""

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
        self._match: Match | None = None
        self.episode = self._new_episode([])
        self._rules = rules
        self._models = models
        self._seating = seating
        self._policies = rules.settings.policies
        self._generator = Generator(models, rules.settings.seats, rules.settings.max_prompt_tokens)
        self._limits: Mapping[str, Any] = {}
        self._requests: dict[Turn, Request] = {}
        self._history = History() if training and rules.settings.plays_branches_out else None

    @property
    def cost(self) -> Mapping[str, int]:
        """The counts so far of `generations`, `tokens` and `gradings`, and of faults such as `unreadable_verdicts`."""
        return self._generator.memo.cost

    @property
    def is_complete(self) -> bool:
        """Whether the episode ended with an answer or with payoffs.

        Hooks and credit rules get only complete episodes.
        """
        episode = self.episode
        return not episode.failure and (episode.ending is None or bool(episode.outcomes))

    def count(self, **counts: int) -> None:
        """Add each keyword argument to the counter of the same name in `cost`."""
        self._generator.memo.cost.update(counts)

    def seed(self, *parts: str | int) -> int:
        """Return a reproducible seed, derived from `arena.seed`, the step, the problem, the sample and `parts`."""
        return self._seed_of(None, *parts)

    async def start(self, muted: Collection[str] = (), match: Match | None = None, pick: Speak | None = None) -> None:
        """Play the episode itself. The `muted` roles follow their baselines, and `match` names any opponent.

        `pick` answers for the roles that learn, with one of several candidates.
        """
        self._match = match

        async def speak(request: Request) -> Turn:
            if request.role in muted:
                return await self._baseline(request, draw=0)
            turn = await (pick if pick and self._learns(request.role) else self._speak_to_learn)(request)
            self._requests[turn] = request
            return turn

        await self._run(speak, self.count)

    async def candidate(self, request: Request, draw: int) -> "Play":
        """Return a play, as yet ungraded, whose episode ends with one of the answers to a request of this one's."""
        turn = await self._speak_to_learn(request, draw)
        play = Play(self._rules, self._models, self.problem, draw, self.step, self._seating, self.training)
        play._place(turn)
        play._requests[turn] = request
        play.episode = play._new_episode([*(heard.repeated() for heard in request.heard), turn])
        return play

    def fail(self, failure: Failure) -> None:
        """Replace the episode by a failed one, which keeps the turns so far for the log."""
        self.end()
        self.episode = replace(self._new_episode(list(self._requests)), failure=failure)
        for turn in self.episode.turns:
            turn.trainable, turn.reward, turn.parts, turn.token_rewards = False, None, {}, []

    def end(self) -> None:
        """Stop whatever is still being sampled or called for this play, and note what it has cost."""
        self._generator.memo.abandon()
        self.episode.cost = dict(self.cost)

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
        self._generator.memo.limit_generations(budget)

    async def answer(self, limits: Mapping[str, Any], listener: Listener | None = None) -> tuple[Turn, list[Turn]]:
        """Run the workflow without grading, under a client's sampling settings. Returns the answer and all turns."""
        self._limits = limits
        self._generator.listener = listener
        record = self._new_record(self._speak)
        try:
            final = await self._converse(record)
        finally:
            self.end()
        if isinstance(final, Outcome):
            raise ArenaError("The workflow is a game, which has payoffs and no answer.")
        return (Turn("", final) if isinstance(final, str) else final), record.turns

    async def answer_as_role(
        self, request: Request, conversations: Conversations, limits: Mapping[str, Any], listener: Listener | None
    ) -> Turn:
        """Have one role answer a program's request, with no workflow. The request may go on from any of the turns."""
        self._limits = limits
        self._generator.listener = listener
        record = self._new_record(self._speak)
        record.conversations = conversations
        try:
            return await record.hand_back(replace(request, final=True))
        finally:
            self.end()

    async def grade(self, turn: Turn) -> Grade:
        """Grade any turn's text as an answer to the problem. The grade is returned and stored in `turn.grade`."""
        memo, problem, hook = self._generator.memo, self.problem, self._rules.recipe_grade

        async def by_recipe() -> Grade | None:
            grade = await hook(self, turn) if hook else None
            if grade is None:
                return None
            if not (isinstance(grade, Grade) and (grade.score is None or is_finite(grade.score))):
                message = f"Recipe.grade returns None, or a Grade whose score is finite or None, not {grade!r:.200}."
                raise EpisodeError(message, "what Recipe.grade returned")
            self.count(gradings=1)
            return grade

        async def by_reward() -> Grade:
            if not self.settings.is_graded(problem):
                return Grade(None, False)
            self.count(gradings=1)
            return await self._rules.grader.grade(problem, turn.text)

        key = ("grade", problem.id, problem.text)
        grade = None
        if hook:
            # The hook may read who spoke and all that was said, whereas a reward function gets only the text.
            said = [
                (each.role, each.occurrence, spelled_out(each.message), *each.calls)
                for each in (turn, *self.episode.turns)
            ]
            grade = await memo.once((*key, *said), by_recipe)
        turn.grade = grade = grade or await memo.once((*key, turn.text), by_reward)
        return grade

    def has_own_reward(self, role: str) -> bool:
        return role in self._rules.grader.own

    async def grade_own(self, turn: Turn) -> Grade:
        """Grade a turn by its role's own reward."""
        self.count(gradings=1)
        return await self._rules.grader.grade(self.problem, turn.text, own=turn)

    @property
    def reward_span(self) -> float:
        """The reward function's own points in one point of the team's score. Payoffs are not rescaled."""
        return 1.0 if self.episode.outcomes else self._rules.grader.function_for(self.problem.source).span

    async def replay(self, without: Collection[str] = (), after: Sequence[Turn] = (), draw: int = 0) -> Episode:
        """Run the workflow again, and return the counterfactual episode. Its turns are never trained on.

        The roles in `without` are replaced by their `baseline`, and the turns in `after` are repeated verbatim. All
        other turns are sampled with their original seeds. To get new samples, pass a `draw` above 0: each value selects
        a different set of seeds.
        """
        require_known(without, self.settings.roles, "The roles that a replay leaves out")
        if not self._rules.is_replayable:
            raise not_replayable("A credit rule's replay")
        said = {turn.identity: turn for turn in after}

        async def speak(request: Request) -> Turn:
            if turn := said.pop(request.identity, None):
                return turn.repeated()
            if request.role in without:
                return await self._baseline(request, draw, replayed=True)
            return await self._speak(request, draw, replayed=True)

        absent = f" without {', '.join(sorted(without))} (see arena.roles.NAME.baseline)" if without else ""
        with failing_as(f"A replay of problem {self.problem.id}{absent}", " in a replay"):
            episode = await copy.copy(self)._run(speak)
        if episode.ending == "overlong":
            # As when a loop waits for the approval of a role that has been silenced.
            self.count(endless_replays=1)
        if not without and any(turn.key for turn in said.values()):
            self.count(diverged_replays=1)
        return episode

    async def resample(self, turn: Turn, draw: int) -> Turn:
        """Sample another answer to the prompt of one of the episode's turns. Each `draw` uses a different seed."""
        return await self._speak(self._requests[turn], "resample", draw, replayed=True)

    async def odds(self, role: str, prompt: str, choices: Sequence[str]) -> dict[str, float]:
        """Return the probability of each choice, as if `say(prompt, choices=choices)` were the role's first turn."""
        found: dict[str, float] = {}

        async def speak(request: Request) -> Turn:
            found.update(
                await self._generator.probabilities(request, self.problem, self._seating[role], self._sampling(request))
            )
            return Turn(role, request.moves[0])

        require_known([role], self.settings.roles, "The role whose odds are asked for")
        record = Record(speak, 1, None, random.Random(0))
        await Role(role, self.settings.roles[role], self.problem, record).say(prompt, choices=choices)
        return found

    async def logprobs(
        self, turn: Turn, role: str, messages: Sequence[Message] | None = None, quotes: Sequence[str] = ()
    ) -> list[float]:
        """Return the log-prob of each token in `turn.ids` under the model assigned to `role`, at temperature 1.

        The log-prob is 0 where `turn.mask` is 0. The model is conditioned on `messages` if you pass them, and otherwise
        on the turn's own prompt. If `messages` is too long, the substrings listed in `quotes` are truncated.
        """
        require_known([role], self.settings.seats, "The role whose log-probs are asked for")
        if not turn.ids:
            return []
        writer, reader = self._model_in(turn.role), self._model_in(role)
        self._models.chats.require_same_tokens(writer, reader)
        return await self._generator.logprobs(turn, reader, self.problem, messages, quotes)

    async def aside(self, problem: Problem, sample: int, training: bool = False) -> Episode:
        """Roll out another problem, for example to measure a generated task's difficulty, and return the episode.

        That episode is not trained on, and its cost is added to this episode's. With `training=True`, it uses the
        training sampling settings even during validation, as a majority vote needs.
        """
        other = Play(self._rules, self._models, problem, sample, self.step, self._seating, self.training or training)
        other._generator = self._generator
        return await other._run(other._speak)

    async def ask(self, judge: str, quotes: Sequence[str] = (), /, **fields: str) -> Turn:
        """Fill a judge role's prompt template with `fields`, and return the judge's answer.

        If the prompt is too long, the substrings listed in `quotes` are truncated, or the fields if there are no
        `quotes`.
        """
        return await self._consult(judge, fields, quotes)

    async def verdict(
        self, judge: str, choices: Sequence[str], quotes: Sequence[str] = (), /, **fields: str
    ) -> str | None:
        """Ask a judge role as `ask` does, and return the word in `choices` that the judge picks.

        A local model is constrained to the choices. An endpoint gets two attempts, and the result is None if neither
        answer can be read.
        """
        for draw in (0, 1):
            turn = await self._consult(judge, fields, quotes, choices, draw)
            choice = read_verdict(turn.text, choices)
            if choice is not None:
                return choice
        self.count(unreadable_verdicts=1)
        return None

    def _branch(self, sample: int, history: History) -> "Play":
        branch = Play(self._rules, self._models, self.problem, sample, self.step, self._seating, self.training)
        branch._generator.memo = self._generator.memo.fork()
        branch._history = history
        return branch

    def _learns(self, role: str) -> bool:
        return self._seating.get(role, BASE) in self._policies and self.settings.roles[role].train

    def _model_in(self, role: str) -> str:
        """Return the label of a role's occupant, which must be one of the run's own models."""
        label = self._seating.get(role) or self.settings.base_in(role)
        if self.settings.seats[role].endpoint or label in self._models.players:
            raise ArenaError(f"Log-probs need a local model's tokens, and the {role} is an endpoint or a player.")
        return label

    def _seed_of(self, sample: int | None, *parts: str | int) -> int:
        """None is this play's own sample."""
        sample = self.sample if sample is None else sample
        return derive_seed(self.settings.arena.seed, self.step, self.problem.id, sample, *parts)

    def _new_episode(self, turns: list[Turn]) -> Episode:
        """Return an unscored episode that ends with the last of the turns."""
        final = turns[-1] if turns else Turn("", "")
        return Episode(self.problem, self.sample, turns, final, Grade(None, False), match=self._match)

    def _new_record(self, speak: Speak) -> Record:
        root = self._history.root if self._history else None
        rng = random.Random(self._seed_of(root, "choose")) if self.training else None
        return Record(speak, self.settings.arena.max_turns, rng, random.Random(self._seed_of(root, "chance")))

    async def _run(self, speak: Speak, count: Callable[..., None] | None = None) -> Episode:
        """Run the workflow, and make the result this play's episode. It is set before grading, for hooks to read."""
        record = self._new_record(speak)
        game = self._rules.game
        final: Turn | Outcome | str | None
        ending: Ending = "overlong"
        details = {}
        try:
            final = await self._converse(record, count)
        except IllegalMove as error:
            if not (game or isinstance(error, MissedFormat)):
                raise
            final, ending = forfeited(error.turn.role, game, self.settings) if game else None, "illegal"
            details = {"crash": masked(str(error.__cause__))}
        except (TooManyTurns, PromptTooLong):
            # If nobody has spoken, no policy is to blame.
            if not record.turns:
                raise
            final = cut_short(game, self.settings) if game else None

        episode = self.episode = self._new_episode(record.turns)
        episode.choices = record.choices
        if final is None:
            episode.grade = Grade(0.0, False if self.settings.has_right_answers else None, details)
            episode.ending = ending
        elif isinstance(final, str):
            await self._grade_text(final)
        elif isinstance(final, Outcome):
            episode.outcomes = payoffs_of(final, {turn.role for turn in episode.turns}, self.settings)
            episode.ending = final.ending
        else:
            episode.final = final
            episode.grade = await self.grade(final)
        return episode

    async def _grade_text(self, text: str) -> None:
        """Grade the text that the workflow has returned. If it is a role's answer as it stands, that turn is final."""
        episode = self.episode
        source = source_of(text, episode.turns)
        answer = replace(source, text=text) if source else Turn("", text)
        episode.final = source or answer
        episode.grade = episode.final.grade = await self.grade(answer)

    async def _converse(self, record: Record, count: Callable[..., None] | None = None) -> Turn | Outcome | str:
        """Run the workflow, and return what it has returned. `count` is told what went wrong in the gateway."""
        rules = self._rules
        access = Access(rules.gateway, self.settings, self.problem, record, self.chat)
        team = Team(self.settings.roles, self.problem, record, access.address)
        try:
            with access:
                final = await rules.workflow(self.problem, team)
        finally:
            if count:
                count(**access.counts)
        return checked_return(final, record.turns, is_game=bool(rules.game))

    async def _speak_to_learn(self, request: Request, draw: int = 0) -> Turn:
        turn = await self._speak(request, draw)
        turn.trainable = self._learns(request.role) and (not self._history or self._history.is_next(request))
        if request.moves and not turn.allowed:
            turn.trainable = False  # It had no choice.
        return turn

    async def _speak(
        self, request: Request, *draw: str | int, policy: str | None = None, replayed: bool = False
    ) -> Turn:
        """A draw of 0 has the seed of the episode itself."""
        role = request.role
        if policy is None and role not in self._models.endpoints:
            policy = self._seating[role]
        original = counterpart(request, self._requests.values()) if replayed else request
        said_by = self._history.sample_of(original) if self._history else None
        seed = self._seed_of(said_by, *original.identity, *(part for part in draw if part))
        turn = await self._generator.generate(request, self.problem, policy, self._sampling(request), seed, replayed)
        self._place(turn)
        return turn

    def _place(self, turn: Turn) -> None:
        """Set the turn's group, and the seat that it shares with the turns that are paid together with it."""
        grouping = self._rules.grouping
        name = f"{turn.role}/{turn.occurrence}" if grouping == "turn" else turn.role
        turn.seat = f"{self.problem.id}/{self.sample}/{name}"
        turn.group = f"{self.problem.id}/{name}"
        if grouping == "state":
            # A group has one opponent, or an advantage would measure who was drawn.
            turn.group = f"{turn.role}/{derive_seed(*self._seating.values(), *turn.prompt_ids):x}"

    def _sampling(self, request: Request) -> Sampling:
        """A client may shorten a role's answers, but not lengthen them."""
        own = self.settings.sampling_for(request.role, self.training)
        asked = replace(own, **self._limits)
        max_tokens = min(own.max_tokens, asked.max_tokens, request.max_tokens or own.max_tokens)
        return replace(asked, max_tokens=max_tokens, stop=own.stop + request.stop)

    async def _baseline(self, request: Request, draw: int, replayed: bool = False) -> Turn:
        kind = self.settings.roles[request.role].baseline
        if kind == "base":
            # A fresh adapter equals the base, so with the role's own seed every credit would be 0 for ever.
            base = self.settings.seat_table[self._seating[request.role]].base.name
            return await self._speak(request, "baseline", draw, policy=base, replayed=replayed)
        text = ""
        if request.moves:
            text = random.Random(self.seed(*request.identity, "baseline", draw)).choice(request.moves)
        elif kind == "pass_on" and request.heard:
            text = request.heard[-1].text
        return Turn(request.role, text, occurrence=request.occurrence, key=request.key)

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
        policy = None if seat.endpoint else self.settings.seat_table.frozen_in[judge].label
        return await self._generator.generate(request, problem, policy, sampling, self.seed(judge, draw))


async def attempt(work: Awaitable[None], plays: Sequence[Play]) -> None:
    """Await work that runs users' code, within the time limit. If it fails, so do the plays that it is for."""
    try:
        await limited(work, plays[0].settings.arena.episode_timeout)
    except Exception as error:
        failure = failure_of(error)
        for play in plays:
            play.fail(failure)
