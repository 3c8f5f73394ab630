"""Tables from data sets on the Hugging Face hub."""

import re
from collections.abc import Iterator

from verl_arena.data.arrow import table_of
from verl_arena.data.table import Row, Table
from verl_arena.errors import ArenaError, explained

SPEC = re.compile(r"(?:hf:)?(?P<name>\w[\w.-]*/[\w.-]+)(?::(?P<config>[^@]+))?(?:@(?P<split>.+))?")


def read_hub(spec: str) -> Table:
    match = SPEC.fullmatch(spec)
    if not match:
        raise ArenaError(f"Cannot read {spec!r}. Name a hub data set as hf:OWNER/NAME[:CONFIG][@SPLIT].")
    import datasets

    with explained(f"{spec} is not a file, and loading it from the hub as OWNER/NAME[:CONFIG][@SPLIT] failed"):
        data = datasets.load_dataset(match["name"], match["config"], split=match["split"] or "train")
    return table_of(spec, data)


def stream_columns(name: str, columns: list[str]) -> Iterator[Row]:
    """Yield the train split of a parquet data set, without fetching its other columns."""
    import datasets

    with explained(f"Loading {name} from the hub failed"):
        yield from datasets.load_dataset(name, split="train", streaming=True, columns=columns)
