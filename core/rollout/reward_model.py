"""Grading with a reward model, which reads a conversation and gives one number."""

import functools
import math
from typing import Any

from verl_arena.errors import ArenaError, EpisodeError
from verl_arena.models.settings import load_tokenizer
from verl_arena.settings.rewards import REWARD_MODEL_KEY
from verl_arena.settings.run import Settings
from verl_arena.settings.seats import SCORER
from verl_arena.text.chat import Chat
from verl_arena.types.message import Message
from verl_arena.types.problem import Problem
from verl_arena.types.sampling import Scorer
from verl_arena.types.turn import Grade, Turn


class RewardModel:
    """It stands where a `RewardFunction` would."""

    span = 1.0

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._instance = settings.seat_table.instances[SCORER]

    @functools.cached_property
    def scorer(self) -> Scorer:
        """A training run sets its servers here. A command without Ray loads the model when it first grades."""
        from verl_arena.samplers.embedded import local_device
        from verl_arena.samplers.embedded.scorer import EmbeddedScorer

        return EmbeddedScorer(self._instance.model, *local_device())

    @functools.cached_property
    def chat(self) -> Chat:
        model, key = self._instance.model, self._instance.key
        tokenizer = load_tokenizer(model, key)
        if not tokenizer.chat_template:
            raise ArenaError(f"{key}: {model.path} has no chat template to read an answer in. Save it with one.")
        return Chat(tokenizer)

    @functools.cached_property
    def max_tokens(self) -> int:
        from verl_arena.models.families import load_shape

        return longest_input(self._settings, load_shape(self._instance.model, self._instance.key))

    async def grade(self, problem: Problem, text: str, own: Turn | None = None) -> Grade:
        """The team's answer is read after the problem, and a role's `own` turn after that role's prompt."""
        asked: list[Message] = own.messages if own else [*problem.context, {"role": "user", "content": problem.text}]
        answer: Message = own.message if own else {"role": "assistant", "content": text}
        ids = self.chat.encode_after(None, [*asked, answer], (), generation_prompt=False)
        if len(ids) > self.max_tokens:
            raise EpisodeError(
                f"Problem {problem.id} and its answer take {len(ids)} of the reward model's tokens, and it reads "
                f"{self.max_tokens}. Raise {REWARD_MODEL_KEY}.rollout.max_model_len, or shorten the answers.",
                "the reward model's length",
            )
        score = await self.scorer.score(ids)
        return Grade(score if math.isfinite(score) else None, None)


def longest_input(settings: Settings, shape: Any) -> int:
    """By default twice the policy's longest turn, since the reward model has a tokenizer of its own."""
    asked = settings.reward_model and settings.reward_model.max_tokens
    wanted = asked or 2 * (settings.max_prompt_tokens + settings.sampling.max_tokens)
    return min(wanted, getattr(shape.get_text_config(), "max_position_embeddings", wanted))
