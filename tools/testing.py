"""Playing a recipe on scripted answers, for tests that need no model and no Ray."""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from verl_arena.arena import Arena
from verl_arena.episode import Episode
from verl_arena.hydra_config.compose import compose
from verl_arena.hydra_config.paths import make_paths_absolute
from verl_arena.hydra_config.settings import settings_of
from verl_arena.problem import Problem
from verl_arena.sampling import Completion, Sampling
from verl_arena.tools.byte_tokens import byte_tokenizer

Script = Callable[[str, str, int], str]


def rehearse(
    recipe: str, problem: Problem, script: Script, config_dir: Path | None = None, overrides: Sequence[str] = ()
) -> Episode:
    """One training episode, graded and credited. `script(policy, prompt, seed)` writes each generation."""
    # A token is a byte here, so the recipe's own limits would be too tight.
    room = ["data.max_prompt_length=100000", "data.max_response_length=100000"]
    config = compose([f"+recipe={recipe}", "hardware=cpu", *room, *overrides], config_dir)
    make_paths_absolute(config)
    arena = Arena(settings_of(config), tokenizer := byte_tokenizer())
    arena.sampler = Scripted(script, tokenizer)
    return asyncio.run(arena.train(problem, samples=1, step=1))[0]


class Scripted:
    """A sampler that also records its calls."""

    def __init__(self, script: Script, tokenizer: Any) -> None:
        self.script, self.tokenizer = script, tokenizer
        self.calls: list[dict[str, Any]] = []

    async def generate(self, policy: str, prompt_ids: Sequence[int], sampling: Sampling, seed: int) -> Completion:
        prompt = self.tokenizer.decode(prompt_ids)
        self.calls.append({"policy": policy, "prompt": prompt, "ids": prompt_ids, "sampling": sampling, "seed": seed})
        ids = self.tokenizer.encode(self.script(policy, prompt, seed), add_special_tokens=False)
        return Completion(ids, [-1.0] * len(ids), truncated=False)
