"""From a request to a turn. Equal generations, tool calls and gradings are made once."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from verl_arena.errors import ArenaError
from verl_arena.rollout import tool_turns
from verl_arena.rollout.memo import Memo
from verl_arena.rollout.moves import Draw, Ids, Moves, moves_of
from verl_arena.rollout.players import Player, Script
from verl_arena.rollout.team import Request
from verl_arena.rollout.toolbox import Toolbox
from verl_arena.samplers.endpoint import ChatEndpoint
from verl_arena.samplers.replies import Reply
from verl_arena.settings.arena import RoleSettings
from verl_arena.text.chat import Chat
from verl_arena.text.chats import Chats
from verl_arena.text.prompts import Prompt, PromptTooLong, fill, fit
from verl_arena.text.verdicts import read_move
from verl_arena.toolkit.kit import Format, Toolkit
from verl_arena.types.match import BASE, is_base
from verl_arena.types.problem import Problem
from verl_arena.types.sampling import Completion, Sampler, Sampling, token_listener
from verl_arena.types.turn import Turn

Listener = Callable[[Callable[[], str]], None]
"""Is told, from any thread, how to get the text of a final turn so far."""
LISTED_MOVES = "\n\nAnswer with exactly one of: {moves}"
"""For an endpoint, which cannot be held to them."""


@dataclass(frozen=True)
class Models:
    """Whoever can answer."""

    sampler: Sampler
    """Holds the policies and the base."""
    chats: Chats
    endpoints: Mapping[str, ChatEndpoint]
    """By role."""
    toolkit: Toolkit
    players: Mapping[str, Player] = field(default_factory=dict)
    """A game's opponents, by name."""
    witness: Callable[[Turn], None] | None = None
    """Sees every turn that is spoken, those of replays and judges too."""


class Speaker:
    """One for an episode and everything that is replayed or judged for it."""

    def __init__(self, models: Models, seats: Mapping[str, RoleSettings], max_prompt_tokens: int) -> None:
        self.memo = Memo()
        self._models = models
        self._seats = seats
        self._max_prompt_tokens = max_prompt_tokens
        self.listener: Listener | None = None

    async def speak(
        self,
        request: Request,
        problem: Problem,
        policy: str | None,
        sampling: Sampling,
        seed: int,
        replayed: bool = False,
    ) -> Turn:
        """With None for the policy, the role's endpoint answers."""
        turn = Turn(request.role, "", policy or BASE, request.occurrence, temperature=sampling.temperature)
        other = self._models.endpoints[request.role] if policy is None else self._models.players.get(policy)
        toolbox = Toolbox(await self._models.toolkit.offer(request.tools), self.memo, seed, replayed)
        try:
            if other:
                await self._from_other(turn, other, request, toolbox, sampling, seed)
            else:
                await self._from_model(turn, request, problem, toolbox, sampling, seed)
        finally:
            await toolbox.close()
        if self._models.witness:
            self._models.witness(turn)
        return turn

    async def _from_model(
        self, turn: Turn, request: Request, problem: Problem, toolbox: Toolbox, sampling: Sampling, seed: int
    ) -> None:
        chat = self._models.chats.of(turn.policy)
        tools = list(toolbox.tools.values())
        form = await self._models.toolkit.format_for(turn.role, chat, tools) if tools else None
        prompt = self._prompt(chat, request, problem, form)
        turn.messages, turn.prompt_ids, turn.cut_tokens = prompt.messages, prompt.ids, prompt.cut_tokens
        if request.moves:
            await self._move(turn, self._moves(chat, request, sampling), sampling, seed)
        elif request.choices:
            await self._pick(turn, request.choices, sampling, seed)
        elif form:

            async def extend(rest: Sampling, offset: int) -> list[int]:
                return await self._extend(turn, rest, seed + offset)

            await tool_turns.with_model(turn, form, toolbox, chat, self._seats[turn.role], sampling, extend)
        else:
            await self._write(turn, chat, sampling, seed, self.listener if request.final else None)
        if is_base(turn.policy):
            turn.policy = BASE

    async def odds(self, request: Request, problem: Problem, policy: str, sampling: Sampling) -> dict[str, float]:
        """The chance of each of the request's moves."""
        chat = self._models.chats.of(policy)
        moves = self._moves(chat, request, sampling)
        draw = self._draw(policy, self._prompt(chat, request, problem, None).ids, sampling, seed=0)
        if sampling.temperature > 0:
            return await moves.odds(draw)
        best, _, _ = await moves.pick(draw)
        return {move: float(move == best) for move in request.moves}

    def _prompt(self, chat: Chat, request: Request, problem: Problem, form: Format | None) -> Prompt:
        limit = self._max_prompt_tokens
        think = not (request.choices or request.moves)
        earlier = request.earlier
        if earlier and earlier.prompt_ids:
            # Never cut or tokenised again, so that all of a conversation can train as one row.
            ids = chat.continued(earlier.prompt_ids + earlier.ids, request.messages[len(earlier.messages) + 1 :], think)
            if len(ids) > limit:
                raise PromptTooLong(
                    f"The {request.role}'s conversation has {len(ids)} tokens, over data.max_prompt_length={limit}."
                )
            return Prompt(request.messages, ids)
        messages = form.introduce(request.messages) if form else request.messages
        quotes = [*request.quotes, *(heard.text for heard in request.heard)]
        encode = functools.partial(chat.encode, think=think, tools=form.schemas if form else ())
        return fit(messages, encode, limit, problem, quotes)

    async def _generate(self, policy: str, prompt: list[int], sampling: Sampling, seed: int) -> Completion:
        async def generate() -> Completion:
            self.memo.begin_generation()
            completion = await self._models.sampler.generate(policy, prompt, sampling, seed)
            self.memo.cost.update(generations=1, tokens=len(completion.ids))
            return completion

        return await self.memo.once((policy, tuple(prompt), sampling, seed), generate)

    async def _write(self, turn: Turn, chat: Chat, sampling: Sampling, seed: int, listener: Listener | None) -> None:
        def hear(ids: list[int]) -> None:
            if listener:
                listener(functools.partial(chat.decode, ids))

        before = token_listener.set(hear if listener else None)
        try:
            turn.text = chat.decode(await self._extend(turn, sampling, seed))
        finally:
            token_listener.reset(before)

    async def _extend(self, turn: Turn, sampling: Sampling, seed: int) -> list[int]:
        """Sample on from the turn's ids as they are. Text is never tokenised again."""
        completion = await self._generate(turn.policy, turn.prompt_ids + turn.ids, sampling, seed)
        turn.ids += completion.ids
        turn.mask += [1] * len(completion.ids)
        turn.logprobs += completion.logprobs
        turn.truncated = completion.truncated
        return completion.ids

    def _moves(self, chat: Chat, request: Request, sampling: Sampling) -> Moves:
        moves = moves_of(chat, request.moves)
        if moves.longest > sampling.max_tokens:
            raise ArenaError(
                f"One of the {request.role}'s choices takes {moves.longest} tokens, and its limit is "
                f"{sampling.max_tokens}. Raise data.max_response_length, or the role's max_tokens."
            )
        return moves

    def _draw(self, policy: str, prompt: list[int], sampling: Sampling, seed: int) -> Draw:
        """Without top-p and top-k, so that the loss can use the same distribution."""

        async def draw(said: Ids, allowed: Ids) -> tuple[int, float]:
            one_token = Sampling(1, sampling.temperature, allowed=allowed)
            completion = await self._generate(policy, [*prompt, *said], one_token, seed + len(said))
            # A server that `eval --endpoint` asks gives no log-probs.
            return completion.ids[0], next(iter(completion.logprobs), math.nan)

        return draw

    async def _move(self, turn: Turn, moves: Moves, sampling: Sampling, seed: int) -> None:
        """Only the tokens that were a choice carry loss."""
        move, ids, forks = await moves.pick(self._draw(turn.policy, turn.prompt_ids, sampling, seed))
        turn.text = self._models.chats.of(turn.policy).decode(ids) if move is None else move
        turn.ids, turn.mask, turn.logprobs = list(ids), [0] * len(ids), [0.0] * len(ids)
        for fork in forks:
            turn.mask[fork.place] = 1
            turn.logprobs[fork.place] = fork.logprob
            turn.allowed[fork.place] = fork.allowed

    async def _pick(self, turn: Turn, choices: tuple[str, ...], sampling: Sampling, seed: int) -> None:
        """One token, from among the first tokens of the choices."""
        chat = self._models.chats.of(turn.policy)
        firsts = {chat.encode_text(choice)[0]: choice for choice in choices}
        if len(firsts) < len(choices):
            raise ArenaError(f"The {turn.role}'s choices {list(choices)} must start with different tokens.")
        one_token = replace(sampling, max_tokens=1, allowed=tuple(firsts), stop=())
        ids = await self._extend(turn, one_token, seed)
        turn.text = firsts.get(ids[0], "") if ids else ""
        turn.truncated = False

    async def _from_other(
        self, turn: Turn, other: Player, request: Request, toolbox: Toolbox, sampling: Sampling, seed: int
    ) -> None:
        turn.messages = request.messages
        if isinstance(other, Script):
            ask = functools.partial(other.answer, request.messages, request.moves, seed)
            turn.text = await self.memo.once((turn.policy, str(request.messages), request.moves, seed), ask)
        else:
            await self._from_endpoint(turn, other, request, toolbox, sampling, seed)
        if request.moves:
            turn.text = read_move(turn.text, request.moves) or turn.text

    async def _from_endpoint(
        self, turn: Turn, endpoint: ChatEndpoint, request: Request, toolbox: Toolbox, sampling: Sampling, seed: int
    ) -> None:
        chat = self._models.chats.main
        schemas = [tool.schema for tool in toolbox.tools.values()]
        if request.moves:
            *before, last = turn.messages
            listed = fill(LISTED_MOVES, {"moves": ", ".join(request.moves)})
            turn.messages = [*before, {**last, "content": last["content"] + listed}]

        async def ask(messages: list[Any], sampling: Sampling, offset: int) -> Reply:
            async def generate() -> Reply:
                self.memo.begin_generation()
                reply = await endpoint.reply(messages, sampling, seed + offset, schemas)
                self.memo.cost.update(generations=1, tokens=len(chat.encode_text(reply.text)))
                return reply

            return await self.memo.once((request.role, str(messages), str(schemas), sampling, seed + offset), generate)

        if schemas:
            await tool_turns.with_endpoint(turn, toolbox, chat, self._seats[turn.role], sampling, ask)
        else:
            reply = await ask(turn.messages, sampling, 0)
            turn.text, turn.truncated = reply.text, reply.truncated
        turn.ids = chat.encode_text("".join(turn.exchanges) or turn.text)
        turn.mask = [1] * len(turn.ids)
