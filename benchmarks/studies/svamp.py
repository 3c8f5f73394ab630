"""The splits of the studies on SVAMP (Patel et al., 2021; MIT licence), whose file is not part of this repository."""

from pathlib import Path

from benchmarks.studies.teaching import FOLDER
from verl_arena import read_problems, write_lines
from verl_arena.data import hold_out
from verl_arena.settings.arena import Columns

STUDIES = ("app", "svamp")
TEST, TUNING = 300, 100


def split(file: Path, folder: Path = FOLDER / "svamp") -> None:
    rest, test = hold_out(read_problems(str(file), Columns(text=["Body", "Question"])), TEST, seed=0)
    train, tuning = hold_out(rest, TUNING, seed=0)
    folder.mkdir(parents=True, exist_ok=True)
    for name, problems in {"test": test, "tuning": tuning, "train": train}.items():
        write_lines(folder / f"{name}.jsonl", [{"question": each.text, "answer": each.answer} for each in problems])
