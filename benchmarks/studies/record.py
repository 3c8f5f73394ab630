"""A finished study as one small file: its comparison, each arm's last figures, and what it cost."""

import json
import os
import re
from pathlib import Path
from statistics import fmean
from typing import Any

from verl_arena.hydra_config.study_file import Study, run_folder_of
from verl_arena.results.metrics import means
from verl_arena.storage.run_folder import RunFolder

RESULTS = Path(__file__).parents[1] / "results"

_DIGITS = 5


def record(study: Study, folder: Path, target: Path) -> None:
    result = json.loads((folder / "comparison.json").read_text())
    runs = {
        arm: [RunFolder(run_folder_of(folder, arm, seed)).read_metrics() for seed in study.seeds] for arm in study.arms
    }
    result["steps"] = {arm: fmean(rows[-1]["step"] for rows in own) for arm, own in runs.items()}
    result["figures"] = {arm: _validation(means(rows[-1] for rows in own)) for arm, own in runs.items()}
    result["curves"] = {arm: curve for arm, own in runs.items() if len(curve := _curve(own, study.metric)) > 1}
    if len(study.seeds) == 1:
        result = {part: result[part] for part in ("metric", "arms", "tokens")}
    result["minutes"] = round(sum(map(float, (folder / "seconds").read_text().split())) / 60)
    result["machine"] = machine()
    write_result(result, target)


def write_result(result: dict[str, Any], target: Path) -> None:
    """A line for each entry of each part keeps the file short, and its changes readable."""
    parts = [f"{json.dumps(name)}: {_by_entry(part)}" for name, part in _rounded(result).items()]
    target.write_text("{\n" + ",\n".join(parts) + "\n}\n")


def _validation(row: dict[str, float]) -> dict[str, float]:
    return {name: value for name, value in row.items() if re.match(r"val/(?!source/|cost/|count/|role/)", name)}


def _curve(runs: list[list[dict[str, float]]], metric: str) -> dict[float, float]:
    """The mean over the seeds, at each step at which all were validated."""
    scores = [{row["step"]: row[metric] for row in rows if metric in row} for rows in runs]
    return {step: fmean(own[step] for own in scores) for step in scores[0] if all(step in own for own in scores)}


def machine() -> str:
    about = dict(re.findall(r"^(model name|cpu family)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    name = re.sub(r"\((R|TM)\)| Processor", "", about["model name"])
    return f"{os.cpu_count()} cores of an {name} (family {about['cpu family']}), without a GPU"


def _rounded(value: Any) -> Any:
    return json.loads(json.dumps(value), parse_float=lambda text: round(float(text), _DIGITS))


def _by_entry(part: Any) -> str:
    if isinstance(part, dict):
        return "{\n  " + ",\n  ".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in part.items()) + "\n}"
    if isinstance(part, list) and part:
        return "[\n  " + ",\n  ".join(map(json.dumps, part)) + "\n]"
    return json.dumps(part)
