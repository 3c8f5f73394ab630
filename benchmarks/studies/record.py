"""The result files: for each arm, the settings that it ran with, and a few figures of each finished run."""

import hashlib
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from verl_arena.hydra_config.arms import share_done
from verl_arena.hydra_config.compose import saved_config
from verl_arena.hydra_config.study_file import Study, run_folder_of
from verl_arena.results.metrics import tokens_spent
from verl_arena.storage.run_folder import RunFolder
from verl_arena.utils.files import replace_text

RESULTS = Path(__file__).parents[1] / "results"
PROBLEMS = "data.val_files"
FIGURES = ("val/routing/bluffing", "val/routing/oracle_acc", "val/hops/", "pool/yield")
"""The beginnings of the names of the metrics whose last values are kept beside the score."""

_DIGITS = 4

Result = dict[str, Any]


def settings_of(study: Study, arm: str) -> str:
    """Return a digest of an arm's overrides. Runs that differ only in their seed and their scored problems share it."""
    last = dict(item.partition("=")[::2] for item in study.overrides_of(arm, 0))
    last.pop(PROBLEMS, None)
    return hashlib.sha256(json.dumps([_metric(study), last], sort_keys=True).encode()).hexdigest()[:8]


def record(study: Study, folder: Path, name: str) -> None:
    """Add the study's finished runs to its result. An arm's runs under other settings are dropped."""
    with FileLock(RESULTS / ".lock"):
        result = read_result(name)
        for arm in study.arms:
            settings = settings_of(study, arm)
            runs = result[arm]["runs"] if result.get(arm, {}).get("settings") == settings else {}
            for seed in study.seeds:
                if figures := _figures(RunFolder(run_folder_of(folder, arm, seed)), _metric(study)):
                    runs[str(seed)] = figures
                    result[arm] = {"settings": settings, "machine": machine(), "runs": runs}
        write_result(result, RESULTS / f"{name}.json", by_entry=False)


def read_result(name: str) -> Result:
    path = RESULTS / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def scores(arm: Result) -> dict[int, float]:
    return {int(seed): run["score"] for seed, run in arm["runs"].items()}


def write_result(result: Result, target: Path, by_entry: bool = True) -> None:
    """A line for each part, or for each entry of each part, keeps the file short and its changes readable."""
    dump = _by_entry if by_entry else json.dumps
    parts = [f"{json.dumps(name)}: {dump(part)}" for name, part in _rounded(result).items()]
    replace_text(target, "{\n" + ",\n".join(parts) + "\n}\n")


def machine() -> str:
    about = dict(re.findall(r"^(model name|cpu family)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    name = re.sub(r"\((R|TM)\)| Processor", "", about["model name"])
    return f"{os.cpu_count()} cores of an {name} (family {about['cpu family']}), without a GPU"


def _metric(study: Study) -> str:
    return study.metric or "val/acc"


def _figures(run: RunFolder, metric: str) -> dict[str, float] | None:
    """Return None for a run that has not finished."""
    rows: Sequence[dict[str, Any]] = run.read_metrics()
    if not rows or metric not in rows[-1]:
        return None
    config, last = saved_config(run), rows[-1]
    if share_done(rows, config.trainer.total_training_steps, config.arena.token_budget) < 1:
        return None
    seconds = sum(row.get(f"timing_s/{part}", 0) for row in rows for part in ("step", "testing"))
    own = {name.removeprefix("val/"): value for row in rows for name, value in row.items() if name.startswith(FIGURES)}
    own["answer_tokens"] = last["val/tokens"]
    return {"score": last[metric], "steps": last["step"], "tokens": tokens_spent(rows), "seconds": round(seconds)} | own


def _rounded(value: Any) -> Any:
    return json.loads(json.dumps(value), parse_float=lambda text: round(float(text), _DIGITS))


def _by_entry(part: Any) -> str:
    if isinstance(part, dict):
        return "{\n  " + ",\n  ".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in part.items()) + "\n}"
    if isinstance(part, list) and part:
        return "[\n  " + ",\n  ".join(map(json.dumps, part)) + "\n]"
    return json.dumps(part)
