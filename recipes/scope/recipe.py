"""SCOPE's phases, workflow and credit, put together."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from verl_arena import (
    ArenaError,
    Course,
    Episode,
    Grade,
    Play,
    Problem,
    Recipe,
    Stage,
    Team,
    Turn,
    batch_at,
    derive_seed,
    fill,
    in_thread,
    last_block,
    template_fields,
)
from verl_arena.recipes.scope import judging
from verl_arena.recipes.scope.figures import answer_tokens, figures, search_count
from verl_arena.recipes.scope.header import header
from verl_arena.recipes.scope.passages import Passages
from verl_arena.recipes.scope.pool import FOLDER, Pool
from verl_arena.recipes.scope.problems import HELD_OUT, PASSAGE, TASK, task_problem
from verl_arena.recipes.scope.rewards import challenger_reward, format_score, solver_reward
from verl_arena.recipes.scope.searches import counted, searches_due
from verl_arena.recipes.scope.settings import Options
from verl_arena.rollout_workers.retrieval import (
    DenseIndex,
    Index,
    Passage,
    RetrieverClient,
    existing_index,
    updated_index,
)
from verl_arena.rollout_workers.searching import search_then_answer, search_tool

JUDGES = ("gate", "rubric_writer", "grader")


@dataclass
class Scope(Options, Recipe):
    def __post_init__(self) -> None:
        self._pool: Pool | None = None

    def check(self) -> None:
        seats, length = self.settings.seats, self.solver.length
        if set(self.settings.roles) != {"challenger", "solver"} or not seats.keys() >= set(JUDGES):
            raise ArenaError(f"arena.roles: SCOPE has a challenger, a solver, and the judges {', '.join(JUDGES)}.")
        if not self.corpus or not self.index:
            raise ArenaError("SCOPE needs a corpus. Name a folder of documents, or a file, in data.train_files.")
        if "problem" in template_fields(seats["gate"].prompt):
            raise ArenaError("arena.roles.gate.prompt must not hold {problem}: the entity gate sees the task alone.")
        examiner, grader = seats.get(judging.EXAMINER), seats["grader"]
        if examiner and (examiner.endpoint, examiner.model) == (grader.endpoint, grader.model):
            raise ArenaError("arena.roles.examiner.endpoint or .model must name another model than the grader's.")
        if length and length.full >= length.floor_at:
            raise ArenaError("arena.recipe.solver.length.full must be below floor_at.")
        for key, (low, high) in (("pool.band", self.pool.band), ("criteria", self.criteria)):
            if low > high:
                raise ArenaError(f"arena.recipe.{key} must be [lowest, highest], not {[low, high]}.")
        if (
            not self.prompts.task_types
            or min(self.challenger.searches, default=-1) < 0
            or not any(self.challenger.searches)
        ):
            raise ArenaError("arena.recipe.prompts.task_types and arena.recipe.challenger.searches need an entry each.")
        url, key = self.retrieval.url, "arena.recipe.retrieval.url"
        if url and self.retrieval.dense:
            raise ArenaError("arena.recipe.retrieval has both a url and a dense model. Keep one.")
        self._client = RetrieverClient(url, self.retrieval.timeout, key) if url else None

    def course(self) -> Course:
        self._index = updated_index(self.corpus or (), Path(self.index or "").expanduser())
        if self.retrieval.dense:
            DenseIndex(self._index, self.retrieval.dense)  # Built here once, for all workers to share.
        # One problem stands for the corpus, so that a checkpoint of another is refused.
        corpus = Problem(", ".join(self._index.about.corpus), id=self._index.about.digest)
        steps = self.iterations * (self.challenger.steps + self.solver.steps)
        return Course(
            [corpus], self._passages.held_out(), steps, header(self, self.settings, self._index, self._passages)
        )

    async def workflow(self, problem: Problem, team: Team) -> Turn:
        if problem.source in (PASSAGE, HELD_OUT):
            return await self._set_task(problem, team)
        template = "{task}" if problem.source == TASK or problem.answer is None else self.prompts.short_answer
        return await search_then_answer(team.solver, self._retrieve, fill(template, {"task": problem.text}))

    async def grade(self, play: Play, turn: Turn) -> Grade | None:
        if play.problem.source in (PASSAGE, HELD_OUT):
            return await judging.grade_task(self, play, turn)
        return await judging.grade_answer(self, play, turn) if play.problem.source == TASK else None

    async def measure(self, play: Play) -> None:
        play.episode.stats |= figures(play)

    async def credit(self, plays: Sequence[Play]) -> None:
        for play in plays:
            turn, grade = play.episode.final, play.episode.grade
            lost = grade.details.get("lost")
            if lost in (judging.NO_TASK, judging.NO_RUBRIC):
                turn.pay(format=0.0, difficulty=0.0)
            elif turn.role == "challenger":
                gated = lost not in (judging.ENTITIES, judging.GROUNDED)
                form = format_score(turn, "task", searches_due(play.problem.extra["searches"], self, self.settings))
                turn.pay(**challenger_reward(self.challenger, form, gated, grade.details.get("g")))
            elif grade.score is not None:
                form = format_score(turn, "answer")
                turn.pay(**solver_reward(self.solver, grade.score, answer_tokens(play), form, search_count(play)))

    def reply(self, final: Turn) -> str:
        return last_block(final.text, "answer") or super().reply(final)

    def learners(self, step: int) -> set[str]:
        role = self.settings.roles["solver" if self._solver_step(step) > 0 else "challenger"]
        return set(role.rotation) & self.settings.policies.keys()

    def batch(self, stage: Stage) -> list[Problem]:
        if (number := self._solver_step(stage.step)) < 1:
            name = f"step-{stage.step}"
            return self._passages.problems(
                self._passages.draw(self.challenger.batch, name), name, self.challenger.attempts
            )
        filled_after = stage.step - number
        if not (self._pool and self._pool.done and self._pool.step == filled_after):
            stage.checkpoint()
            last, self._pool = self._pool, Pool.read(stage.run.path / FOLDER, filled_after)
            self._pool.fill(stage, self._passages, self, last)
        tasks = self._pool.problems()
        seed = derive_seed(self.settings.arena.seed, filled_after)
        return batch_at(tasks, min(self.solver.batch, len(tasks)), number, seed)

    def waits_at(self, step: int) -> bool:
        """A pool is written by the challenger as its phase has left it."""
        return self._solver_step(step) == 1

    def learn(self, step: int, episodes: Sequence[Episode]) -> dict[str, float]:
        return self._pool.metrics() if self._pool and self._solver_step(step) == 1 else {}

    def fix_validation(self, episodes: Sequence[Episode]) -> list[Problem] | None:
        """The first tasks that are written from the held-out passages are kept, so that later scores are comparable."""
        written = {e.problem.id: e for e in reversed(episodes) if "criteria" in e.grade.details}
        origins = [episode for episode in reversed(written.values()) if episode.problem.source == HELD_OUT]
        return [task_problem(e.problem, e.grade.details["task"], e.grade.details["criteria"]) for e in origins] or None

    def save(self, folder: Path) -> None:
        if self._pool:
            self._pool.write(folder)

    def load(self, folder: Path) -> None:
        for progress in folder.glob("progress_*.json"):
            self._pool = Pool.read(folder, int(progress.stem.partition("_")[2]))

    async def _set_task(self, problem: Problem, team: Team) -> Turn:
        asked = problem.extra["searches"]
        due, search = searches_due(asked, self, self.settings), search_tool(self._retrieve)
        passage = self.chat.cut(problem.text, self.challenger.passage_tokens)
        offered = {"passage": passage, "kind": problem.extra["kind"], "searches": str(due or asked)}
        wanted = template_fields(self.settings.roles["challenger"].prompt) | {"passage"}
        fields = {name: text for name, text in offered.items() if name in wanted}
        return await team.challenger.say(tools=[counted(search, due, self, self._cut) if due else search], **fields)

    def _cut(self, found: str, note: str) -> str:
        """Leave room in a search's result for the note, and for tokens that differ where the two meet."""
        room = self.settings.roles["challenger"].max_result_tokens - len(self.chat.encode_text(note)) - 2
        return self.chat.cut(found, max(1, room))

    def _solver_step(self, step: int) -> int:
        """The step's number in its solver phase, from 1. It is 0 or less in a challenger phase."""
        return (step - 1) % (self.challenger.steps + self.solver.steps) + 1 - self.challenger.steps

    @cached_property
    def _index(self) -> Index:
        return existing_index(self.corpus or (), Path(self.index or "").expanduser())

    @cached_property
    def _passages(self) -> Passages:
        return Passages(self._index, self, self.settings.arena.seed)

    @cached_property
    def _searched(self) -> Index | DenseIndex:
        return DenseIndex(self._index, self.retrieval.dense) if self.retrieval.dense else self._index

    async def _retrieve(self, query: str) -> list[Passage]:
        if self._client:
            return await self._client.search(query, self.retrieval.top_k)
        index = self._searched
        return await in_thread(lambda: index.search(query, self.retrieval.top_k))
