"""Build SCOPE's testbed: a corpus of one-line facts, and a tiny model taught all five roles' formats over it.

    python -m benchmarks.facts

The challenger and the solver are taught with mistakes, so that the gates and the rubric have something to catch.
"""

import json
import random
from pathlib import Path

from benchmarks.pretraining import Format, pretrain
from benchmarks.testbed import FOLDER
from verl_arena.text.calls import RESULT
from verl_arena.text.prompts import fill

Fact = tuple[str, str]
NAMES = ("Bo", "Cy", "Di", "Fu", "Gil", "Hal", "Jo", "Kim", "Lu", "Max")
FACTS = [(name, ("red", "tan", "wet")[n % 3]) for n, name in enumerate(NAMES)]


def passage(fact: Fact) -> str:
    return "{0}\n{0} is {1}.".format(*fact)


def searched(fact: Fact, rng: random.Random) -> str:
    thought = "<think></think>" * (rng.random() < 0.3)
    return f"{thought}<search>{fact[0]}</search>" + fill(RESULT, {"text": "[{0}] {0} is {1}.".format(*fact)})


def task(fact: Fact, rng: random.Random, odds: float) -> str:
    """About the fact, or else about nobody or somebody else."""
    return (fact[0] if rng.random() < odds else rng.choice(["It", rng.choice(NAMES)])) + "?"


def answer(fact: Fact, rng: random.Random) -> list[str]:
    return [word if rng.random() < 0.55 else "x" for word in (fact[0], "is", fact[1])]


def entities(fact: Fact, rng: random.Random) -> tuple[str, str]:
    asked = task(fact, rng, 0.2)
    return f"E{asked}", "N" if asked == "It?" else "Y"


def grounded(fact: Fact, rng: random.Random) -> tuple[str, str]:
    asked = task(fact, rng, 0.5)
    return f"G{passage(fact)}|{asked}", "Y" if asked == f"{fact[0]}?" else "N"


def grader(fact: Fact, rng: random.Random) -> tuple[str, str]:
    words, criterion = answer(fact, rng), rng.choice([fact[0], "is", fact[1]])
    return f"{' '.join(words)}|{criterion}", "Y" if criterion in words else "N"


FORMATS: dict[str, Format[Fact]] = {
    "challenger": lambda f, rng: (passage(f), f"{searched(f, rng)}<task>{task(f, rng, 0.7)}</task>"),
    "solver": lambda f, rng: (f"{f[0]}?", f"{searched(f, rng)}<answer>{' '.join(answer(f, rng))}</answer>"),
    "entities": entities,
    "grounded": grounded,
    "rubric": lambda f, rng: (f"R{passage(f)}|{f[0]}?", "- {}\n- is\n- {}".format(*f)),
    "grader": grader,
}


def build(folder: Path = FOLDER) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    rows = ({"id": fact[0], "contents": passage(fact)} for fact in FACTS)
    (folder / "facts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    # The first two cannot be sure of answers that are drawn at random.
    targets = {"challenger": 0.2, "solver": 0.04, "entities": 0.9, "grounded": 0.75, "rubric": 0.9, "grader": 0.8}
    pretrain(FACTS * 13, FORMATS, targets, folder / "models/scope", batch_size=8)


if __name__ == "__main__":
    build()
