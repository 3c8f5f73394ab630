"""Whole runs from the outside: how long a start takes, what a run holds in memory, and what a study saves."""

import contextlib
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import psutil
import torch
import yaml
from transformers import AutoConfig, AutoModelForCausalLM

from benchmarks.speed import work
from benchmarks.tiny_model import save_tiny_model

FOLDER = Path("build/bench-starts").absolute()
TRAIN = [sys.executable, "-m", "verl.trainer.main_ppo"]
ARMS, SEEDS = ("agon", "agon_cooperative"), (1, 2, 3, 4)
TINY = [
    "hardware=cpu",
    f"actor_rollout_ref.model.path={FOLDER}/model",
    f"reward.custom_reward_function={{path:{Path(__file__).with_name('steps.py')},name:by_length}}",
    "data.max_response_length=8",
    "data.val_max_samples=4",
]
FIRST_DEMO = [
    "+recipe=agon",
    "hardware=cpu",
    "scale=demo",
    f"actor_rollout_ref.model.path={work.MODEL}",
    "data.train_batch_size=2",
    "data.val_max_samples=24",
    "data.max_response_length=48",
    "actor_rollout_ref.rollout.n=8",
    "trainer.total_training_steps=4",
]
"""The sizes of release 0.1.0's demo, whatever today's is."""


def start_seconds() -> tuple[float, float]:
    """Of a whole one-step run on a tiny model, and of importing verl's entry point."""
    _begin()
    runs, imports = [], []
    for repeat in range(work.REPEATS):
        one_step = ["+recipe=agon", *TINY, "trainer.total_training_steps=1"]
        runs.append(_seconds([*TRAIN, *one_step, f"trainer.default_local_dir={FOLDER}/start-{repeat}"]))
        imports.append(_seconds([sys.executable, "-c", "import verl.trainer.main_ppo"]))
    return median(runs), median(imports)


def study_seconds() -> tuple[float, float]:
    """Of eight two-step runs as a study, and of the same eight one after another."""
    _begin()
    overrides = [*TINY, "trainer.total_training_steps=2"]
    study = {"claim": "none", "seeds": list(SEEDS), "overrides": overrides, "arms": {a: {"recipe": a} for a in ARMS}}
    (FOLDER / "study.yaml").write_text(yaml.safe_dump(study))
    command = Path(sys.executable).with_name("verl-arena")
    together = _seconds([str(command), "study", f"{FOLDER}/study.yaml", "--folder", f"{FOLDER}/study"])
    alone = 0.0
    for arm in ARMS:
        for seed in SEEDS:
            own = [f"+recipe={arm}", f"arena.seed={seed}", f"trainer.default_local_dir={FOLDER}/{arm}-{seed}"]
            alone += _seconds([*TRAIN, *overrides, *own])
    return together, alone


def memory_bytes() -> tuple[float, float]:
    """The peak of all the demo's processes together, and the model's weights in fp32."""
    _begin()
    command = [*TRAIN, *FIRST_DEMO, f"trainer.default_local_dir={FOLDER}/demo"]
    peak = 0
    with (FOLDER / "log").open("a") as log, psutil.Popen(command, stdout=log, stderr=log) as run:
        while run.poll() is None:
            peak = max(peak, _proportional_size(run))
            time.sleep(0.25)
    if run.returncode:
        sys.exit(f"The demo failed: see {FOLDER}/log")
    with torch.device("meta"):
        weights = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(work.MODEL)).num_parameters()
    return peak, 4 * weights


def _begin() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    save_tiny_model(FOLDER / "model", initializer_range=0.15)


def _seconds(command: Sequence[str]) -> float:
    started = time.perf_counter()
    with (FOLDER / "log").open("a") as log:
        if subprocess.run(command, stdout=log, stderr=log).returncode:
            sys.exit(f"{' '.join(command)} failed: see {FOLDER}/log")
    return time.perf_counter() - started


def _proportional_size(root: psutil.Process) -> int:
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total
