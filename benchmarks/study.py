"""Compare methods on the testbed, through the real trainer, with three seeds each.

    make testbed                 # or one study: make testbed STUDY=agon

Finished runs in build/testbed/runs are kept, so an interrupted study goes on where it stopped.
"""

import json
import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from matplotlib.figure import Figure

from benchmarks import testbed
from verl_arena.hydra_config.compose import saved_config
from verl_arena.results.intervals import paired_difference
from verl_arena.storage.run_folder import RunFolder
from verl_arena.tools.main import main as verl_arena

STUDIES = {
    "agon": {
        "GRPO": ["+recipe=grpo"],
        "self-cascade": ["+recipe=agon_self_cascade"],
        "cooperative": ["+recipe=agon_cooperative"],
        "Agon": ["+recipe=agon"],
    },
    "routing": {
        rule: ["+recipe=cofi_routing", f"arena.credit.name={rule}"] for rule in ("winner_take_all", "doubly_robust")
    },
    "team": {
        rule: ["+recipe=cofi_collab", f"arena.credit.name={rule}"] for rule in ("shared", "leave_one_out", "shapley")
    },
}
SEEDS = (1, 2, 3)
T_95 = 4.303
"""Student's t for three seeds."""
RUNS = testbed.FOLDER / "runs"


def folders(study: str, method: str) -> list[Path]:
    return [RUNS / f"{study}-{method}-{seed}" for seed in SEEDS]


def train(overrides: list[str], seed: int, folder: Path) -> None:
    run = RunFolder(folder)
    if not (run.checkpoints() and run.checkpoint(saved_config(run).trainer.total_training_steps).exists()):
        command = [sys.executable, "-m", "verl.trainer.main_ppo", "--config-dir", str(testbed.CONFIGS)]
        options = ["hardware=cpu", "scale=testbed", f"arena.seed={seed}", f"trainer.default_local_dir={folder}"]
        # A model this small gains nothing from a second thread, so each run gets one core.
        subprocess.run([*command, *overrides, *options], env={**os.environ, "OMP_NUM_THREADS": "1"}, check=True)


def evaluate(folder: Path, *options: str) -> dict[str, Any]:
    """The overall result on the test problems."""
    output = folder / f"test{''.join(options)}.json"
    if not output.exists():
        data = ["--data", str(testbed.FOLDER / "test.jsonl")]
        verl_arena(["eval", str(folder), *data, "--output", str(output), *options])
    return json.loads(output.read_text())["runs"][0]["results"][-1]


def over_seeds(values: list[float]) -> tuple[float, float]:
    return fmean(values), T_95 * stdev(values) / math.sqrt(len(values))


def table_row(method: str, runs: list[Path]) -> str:
    trained, untrained = [evaluate(f) for f in runs], [evaluate(f, "--base") for f in runs]
    steps = [row for folder in runs for row in RunFolder(folder).read_metrics() if row["step"] > 0]
    scores = [result["pass@1"]["mean"] for result in trained]
    gain = paired_difference(
        [
            fmean(
                a["per_problem"][problem] - b["per_problem"][problem] for a, b in zip(trained, untrained, strict=True)
            )
            for problem in trained[0]["per_problem"]
        ]
    )
    cells = [
        method,
        f"{100 * fmean(result['pass@1']['mean'] for result in untrained):.1f}",
        "{:.1f} ± {:.1f}".format(*over_seeds([100 * score for score in scores])),
        ", ".join(f"{100 * score:.1f}" for score in scores),
        f"{100 * gain.mean:+.1f} [{100 * gain.low:+.1f}, {100 * gain.high:+.1f}]",
        f"{fmean(result['total_tokens'] for result in trained):.0f}",
        "{:.1f}, {:.0f}".format(*(fmean(row[f"cost/{name}"] for row in steps) for name in ("generations", "tokens"))),
    ]
    return "| " + " | ".join(cells) + " |"


def plot(study: str, path: Path) -> None:
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for label, marker in zip(STUDIES[study], "os^D", strict=False):
        runs = [[row for row in RunFolder(f).read_metrics() if "val/acc" in row] for f in folders(study, label)]
        steps = [row["step"] for row in runs[0]]
        points = [[100 * row["val/acc"] for row in rows] for rows in zip(*runs, strict=True)]
        axes.plot(steps, list(map(fmean, points)), marker=marker, label=label)
        axes.fill_between(steps, list(map(min, points)), list(map(max, points)), alpha=0.12)
    axes.set(xlabel="step", ylabel="validation pass@1 (%)", xticks=steps, title="Mean and range of three seeds")
    axes.legend(frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main(study: str) -> None:
    if not (testbed.FOLDER / "models" / study / "config.json").exists():
        testbed.build(study)
    methods = STUDIES[study]
    jobs = [(methods[name], *pair) for name in methods for pair in zip(SEEDS, folders(study, name), strict=True)]
    with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
        list(pool.map(lambda job: train(*job), jobs))
    rows = [table_row(method, folders(study, method)) for method in methods]
    plot(study, testbed.FOLDER / f"{study}.png")
    columns = ["Method", "Untrained", "Trained", "Each seed", "Gain, paired by problem", "Tokens an answer"]
    print("| " + " | ".join([*columns, "Generations, tokens a training episode"]) + " |")
    print("|---" * 7 + "|", *rows, sep="\n")
    print(f"\nLearning curves: {testbed.FOLDER / study}.png")


if __name__ == "__main__":
    for name in sys.argv[1:] or STUDIES:
        main(name)
