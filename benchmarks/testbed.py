"""Build the testbed: a tiny model, trained from scratch until it gets some multi-step arithmetic right.

    python -m benchmarks.testbed agon|routing|team

It writes three files of problems, and a model taught those roles' formats, to build/testbed for `scale=testbed`.
"""

import itertools
import json
import random
import sys
from pathlib import Path

from benchmarks.pretraining import Format, pretrain
from verl_arena.hydra_config.compose import compose
from verl_arena.hydra_config.settings import settings_of
from verl_arena.recipes.agon import summarize
from verl_arena.text.prompts import fill

FOLDER = Path("build/testbed")
CONFIGS = Path(__file__).parent / "configs"
SPLITS = {"test": 500, "val": 100, "train": 2000}
TARGET = 0.35
"""Training stops once the chance of sampling the whole right working, at temperature 0.6, reaches this."""

Terms = tuple[int, ...]


def all_sums() -> list[Terms]:
    """Every four digits with signs whose running total stays positive, in a fixed shuffled order."""
    digits = [*range(-9, 0), *range(1, 10)]
    sums = [terms for terms in itertools.product(digits, repeat=4) if min(itertools.accumulate(terms)) > 0]
    random.Random(0).shuffle(sums)
    return sums


def question(terms: Terms) -> str:
    return str(terms[0]) + "".join(f"{term:+}" for term in terms[1:])


def working(terms: Terms, slip_at: int | None = None, slip: int = 0) -> str:
    """One line a step, then the answer. A slip in one step is carried on."""
    total, lines = terms[0], []
    for step, term in enumerate(terms[1:]):
        result = total + term + (slip if step == slip_at else 0)
        lines.append(f"{total}{term:+}={result}")
        total = result
    return "\n".join([*lines, f"#### {total}"])


def draft(terms: Terms, rng: random.Random) -> str:
    return working(terms, rng.choice([None, None, 0, 1, 2]), rng.choice([-2, -1, 1, 2]))


def equations(terms: Terms) -> str:
    totals = list(itertools.accumulate(terms))
    return "\n".join([*(f"x={question((totals[n], *terms[n + 1 :]))}" for n in (1, 2, 3)), f"#### {totals[-1]}"])


def formats(family: str) -> dict[str, Format[Terms]]:
    """How each role of a family of recipes is asked, and how it answers."""
    recipe = {"agon": "agon", "routing": "cofi_routing", "team": "cofi_collab"}[family]
    roles = settings_of(compose([f"+recipe={recipe}", "hardware=cpu", "scale=testbed"], CONFIGS)).roles

    def ask(role: str, terms: Terms, **fields: str) -> str:
        return fill(roles[role].prompt, {"problem": question(terms), **fields})

    def plan(text: str) -> str:
        return text.rsplit("\n", 2)[0]

    every: dict[str, Format[Terms]] = {
        "drafter": lambda t, rng: (ask("drafter", t), working(t)),
        "challenger": lambda t, rng: (ask("challenger", t, summary=summarize(draft(t, rng))), working(t)),
        "direct": lambda t, rng: (ask("direct", t), working(t)),
        "equation": lambda t, rng: (ask("equation", t), equations(t)),
        "terse": lambda t, rng: (ask("terse", t), f"#### {sum(t)}"),
        # A plan is the first two steps. The others also learn to manage without a teammate's message.
        "planner": lambda t, rng: (ask("planner", t), plan(working(t))),
        "solver": lambda t, rng: (ask("solver", t, notes=plan(draft(t, rng)) * (rng.random() < 0.8)), working(t)),
        "critic": lambda t, rng: (ask("critic", t, draft=draft(t, rng) * (rng.random() < 0.8)), working(t)),
    }
    return {role: every[role] for role in roles}


def build(family: str) -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    sums = all_sums()
    for split, count in SPLITS.items():
        rows, sums = sums[:count], sums[count:]
        text = "".join(json.dumps({"question": question(terms), "answer": sum(terms)}) + "\n" for terms in rows)
        (FOLDER / f"{split}.jsonl").write_text(text)
    asks = formats(family)
    pretrain(sums, asks, dict.fromkeys(asks, TARGET), FOLDER / "models" / family)


if __name__ == "__main__":
    build(sys.argv[1])
