"""Named data sets: `preset:NAME/train` and `preset:NAME/test`."""

import json
import os
import re
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from verl_arena.data.arithmetic import difference_problems, word_problems
from verl_arena.data.hub import stream_columns
from verl_arena.data.split import hold_out, text_key
from verl_arena.data.table import Row
from verl_arena.data.towns import town_problems
from verl_arena.errors import ArenaError
from verl_arena.types.problem import Problem
from verl_arena.utils.files import written_aside

SEED = 0
# Part of each cached file's name: raise it when a filter changes.
CACHE_VERSION = 1

EASY_RATING = 1200
MIN_TESTS, MAX_TESTS = 5, 20

_YES_OR_NO = re.compile(r"\W*(?:text\w*\W*|math\w*\W*)?(?:yes|no|true|false)\W*", re.IGNORECASE)
# Comparing outputs would fail right programs on these, and a picture is missing from the text.
_UNGRADABLE = re.compile(
    r"(?:print|output) any\b|any of them|in any order|(?:multiple|several) (?:possible |valid )?(?:answers|solutions)"
    r"|(?:absolute|relative) error|interactive problem|<image>",
    re.IGNORECASE,
)


def read_preset(spec: str) -> list[Problem]:
    presets = {
        "arithmetic": word_problems,
        "codecontests-easy": _codecontests_easy,
        "deepmath-hard": _deepmath_hard,
        "differences": difference_problems,
        "facts": town_problems,
    }
    name, _, split = spec.removeprefix("preset:").partition("/")
    if name not in presets or split not in ("train", "test"):
        raise ArenaError(
            f"Unknown preset {spec!r}. Write preset:NAME/train or preset:NAME/test, NAME one of: {', '.join(presets)}."
        )
    return presets[name](split)


def _deepmath_hard(split: str) -> list[Problem]:
    rest, test = hold_out(_cached("deepmath-hard", _deepmath_rows), 300, SEED)
    return test if split == "test" else hold_out(rest, 3000, SEED)[1]


def _deepmath_rows() -> Iterator[Row]:
    for row in stream_columns("zwhe99/DeepMath-103K", ["question", "final_answer", "difficulty"]):
        answer = row["final_answer"]
        if row["difficulty"] == 8 and answer and not _YES_OR_NO.fullmatch(answer):
            yield {"text": row["question"].strip(), "answer": answer, "source": "default"}


def _codecontests_easy(split: str) -> list[Problem]:
    problems = _cached("codecontests-easy", _codecontests_rows)
    train, test = hold_out(problems, min(300, len(problems) // 10), SEED)
    return test if split == "test" else train


def _codecontests_rows() -> Iterator[Row]:
    columns = ["description", "cf_rating", "input_file", "output_file", "public_tests", "private_tests"]
    for row in stream_columns("deepmind/code_contests", columns):
        # Problems from other sites than Codeforces have a rating of 0.
        if not 0 < (row["cf_rating"] or 0) <= EASY_RATING:
            continue
        if row["input_file"] or row["output_file"] or _UNGRADABLE.search(row["description"]):
            continue
        inputs, outputs = (row["public_tests"][side] + row["private_tests"][side] for side in ("input", "output"))
        # The public tests are printed in the statement, so a program could pass them by rote.
        if row["private_tests"]["input"] and len(inputs) >= MIN_TESTS:
            tests = {"inputs": inputs[:MAX_TESTS], "outputs": outputs[:MAX_TESTS]}
            yield {"text": row["description"].strip(), "answer": tests, "source": "code"}


def _cached(name: str, fetch: Callable[[], Iterable[Row]]) -> list[Problem]:
    """The distinct problems that pass a filter. `datasets` caches nothing that it streams, so they are kept here."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "verl-arena"
    path = folder / f"{name}-v{CACHE_VERSION}.json"
    if not path.exists():
        rows = list({text_key(row["text"]): row for row in fetch()}.values())
        try:
            # Several runs may fetch at once.
            with written_aside(path, name=uuid.uuid4().hex) as aside:
                aside.write_text(json.dumps(rows))
        except OSError as error:
            raise ArenaError(f"Cannot write {path}: {error.strerror}. Set XDG_CACHE_HOME to another folder.") from None
    return [Problem(**row) for row in json.loads(path.read_text())]
