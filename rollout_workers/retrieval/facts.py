"""A generated corpus about made-up towns, for the demo."""

from verl_arena.data.towns import towns
from verl_arena.rollout_workers.retrieval.passages import Passage


def fact_passages() -> list[Passage]:
    passages = []
    for name, good, year, sight in towns():
        text = f"{name} is a town that makes {good}. It was founded in {year}. It has an old {sight}."
        passages.append(Passage(name.lower(), name, text, name))
    return passages
