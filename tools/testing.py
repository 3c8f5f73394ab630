"""Playing a recipe on scripted answers, for tests that need no model and no Ray."""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from verl_arena.arena import Arena
from verl_arena.hydra_config.compose import compose
from verl_arena.hydra_config.paths import make_paths_absolute
from verl_arena.hydra_config.settings import settings_of
from verl_arena.tools.byte_tokens import byte_tokenizer
from verl_arena.types.episode import Episode
from verl_arena.types.problem import Problem
from verl_arena.types.sampling import Completion, Sampling

Script = Callable[[str, str, int], str]


def rehearse(
    recipe: str, problem: Problem, script: Script, config_dir: str | Path | None = None, overrides: Sequence[str] = ()
) -> Episode:
    """One training episode, graded and credited. `script(policy, prompt, seed)` writes each generation."""
    # A token is a byte here, so the recipe's own limits would be too tight.
    room = ["data.max_prompt_length=100000", "data.max_response_length=100000"]
    config = compose([f"+recipe={recipe}", "hardware=cpu", *room, *overrides], config_dir)
    make_paths_absolute(config)
    arena = Arena(settings_of(config), tokenizer := byte_tokenizer())
    arena.sampler = Scripted(script, tokenizer)

    async def play() -> Episode:
        try:
            return (await arena.train(problem, samples=1, step=1))[0]
        finally:
            await arena.close()

    return asyncio.run(play())


class Scripted:
    """A sampler that also records its calls."""

    def __init__(self, script: Script, tokenizer: Any) -> None:
        self.script, self.tokenizer = script, tokenizer
        self.calls: list[dict[str, Any]] = []

    async def generate(self, policy: str, prompt_ids: Sequence[int], sampling: Sampling, seed: int) -> Completion:
        # Within a move, the script is asked for all of it, as it would have been at its start.
        begun = self._begun(prompt_ids) if sampling.allowed else 0
        prompt = self.tokenizer.decode(prompt_ids[: len(prompt_ids) - begun])
        self.calls.append({"policy": policy, "prompt": prompt, "ids": prompt_ids, "sampling": sampling, "seed": seed})
        ids = self.tokenizer.encode(self.script(policy, prompt, seed - begun), add_special_tokens=False)
        if sampling.allowed:
            ids = ids[begun:] or [self.tokenizer.eos_token_id]
        return Completion(ids, [-1.0] * len(ids), truncated=False)

    def _begun(self, prompt_ids: Sequence[int]) -> int:
        """How many tokens of the answer the prompt holds."""
        start = self.tokenizer.convert_tokens_to_ids("<|assistant|>")
        return list(reversed(prompt_ids)).index(start) if start in prompt_ids else 0
