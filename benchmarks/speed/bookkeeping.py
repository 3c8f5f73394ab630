"""Our own time for a turn of Agon, on a sampler that costs nothing: prompts, grading, credit, rows and logs."""

import asyncio
import tempfile
import time
from statistics import median

from verl_arena import Episode, Problem
from verl_arena.arena import Arena
from verl_arena.hydra_config.compose import compose
from verl_arena.hydra_config.settings import settings_of
from verl_arena.plugins.startup import collect_less_often
from verl_arena.plugins.trainer.batch import build_batch
from verl_arena.results.metrics import training_metrics
from verl_arena.storage.run_folder import RunFolder
from verl_arena.tools.testing import Scripted, byte_tokenizer
from verl_arena.training.samples import to_samples


def seconds_a_turn(sizes: tuple[int, ...]) -> list[float]:
    """For steps of so many problems."""
    collect_less_often()  # as every process of a run that plays or logs episodes does
    settings, tokenizer = settings_of(compose(["+recipe=agon", "hardware=cpu"])), byte_tokenizer()

    async def step(size: int) -> float:
        arena = Arena(settings, tokenizer)
        arena.sampler = Scripted(lambda policy, prompt, seed: f"3 + 4 = {seed % 9}\n#### {seed % 9}", tokenizer)
        problems, started = [Problem(f"What is {n} + 4?", "7", str(n)) for n in range(size)], time.perf_counter()
        groups = await asyncio.gather(*(arena.train(problem, 8, 1) for problem in problems))
        episodes: list[Episode] = [episode for group in groups for episode in group]
        turns = [turn for episode in episodes for turn in episode.training_turns()]
        build_batch(to_samples(turns, join=True))
        with tempfile.TemporaryDirectory() as folder:
            RunFolder(folder).write_episodes("train", 1, episodes)
            RunFolder(folder).append_metrics(1, training_metrics(episodes))
        return (time.perf_counter() - started) / len(turns)

    rounds = [[asyncio.run(step(size)) for size in sizes] for _ in range(4)][1:]
    return [median(timings) for timings in zip(*rounds, strict=True)]
