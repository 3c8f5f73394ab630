"""Making a task's problems, and the tiny model that a study starts from."""

import importlib
import itertools
import random
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from tqdm import trange

from benchmarks.pretraining import answer_logprobs
from benchmarks.tiny_model import tiny_model
from verl_arena import write_lines
from verl_arena.text.chat import Chat
from verl_arena.tools.testing import byte_tokenizer
from verl_arena.utils.files import written_aside

FOLDER = Path("build/studies")
SPLITS = {"test": 1000, "tuning": 1000, "train": 6000}
"""No question is in two of them, and the model is taught on the last alone."""

Draw = Callable[[random.Random], tuple[str, str]]

_BATCH = 64
_PEAK_LR = 3e-3


def build(name: str, folder: Path = FOLDER) -> None:
    """Fill `folder/name`, unless that has been done."""
    if (folder / name).exists():
        return
    task = importlib.import_module(f"benchmarks.studies.tasks.{name}")
    with written_aside(folder / name) as aside:
        splits = draw_splits(task.problem)
        for split, problems in splits.items():
            write_lines(aside / f"{split}.jsonl", [{"question": text, "answer": gold} for text, gold in problems])
        if hasattr(task, "passages"):
            write_lines(aside / "corpus.jsonl", list(task.passages()))
        words = getattr(task, "WORDS", ())
        teach(lambda rng: task.lesson(*rng.choice(splits["train"]), rng), task.LESSON_STEPS, aside / "model", words)


def draw_splits(problem: Draw) -> dict[str, list[tuple[str, str]]]:
    rng = random.Random("problems")
    golds: dict[str, str] = {}
    while len(golds) < sum(SPLITS.values()):
        question, gold = problem(rng)
        golds[question] = gold
    problems = iter(golds.items())
    return {split: list(itertools.islice(problems, count)) for split, count in SPLITS.items()}


def teach(lesson: Draw, steps: int, folder: Path, words: Sequence[str] = ()) -> None:
    """The rate falls to 0, so that the model ends with the odds that the lessons have."""
    rng = random.Random("lessons")
    tokenizer = byte_tokenizer()
    tokenizer.add_tokens(list(words))
    chat = Chat(tokenizer)
    model = tiny_model(tokenizer)
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.98))
    progress = trange(steps, desc="teaching", mininterval=10)
    for step in progress:
        optimizer.param_groups[0]["lr"] = _PEAK_LR * min(1, (step + 1) / 30, 2 * (1 - step / steps))
        examples = [
            (chat.encode([{"role": "user", "content": prompt}]), [*chat.encode_text(answer), tokenizer.eos_token_id])
            for prompt, answer in (lesson(rng) for _ in range(_BATCH))
        ]
        loss = -answer_logprobs(model, examples).mean()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        progress.set_postfix(loss=loss.item(), refresh=False)
    tokenizer.save_pretrained(folder)
    model.save_pretrained(folder)
