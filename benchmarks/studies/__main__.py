"""Teach a study's model, run the study, and keep its result in benchmarks/results.

    python -m benchmarks.studies routing [KEY=VALUE ...]
    python -m benchmarks.studies routing --tune shared "doubly robust" --rates 1e-3 3e-3
    python -m benchmarks.studies routing --demo "doubly robust"
    python -m benchmarks.studies svamp --data SVAMP.json

The same command goes on where it stopped, except for a demo.
"""

import argparse
import json
import shlex
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from benchmarks.studies import svamp, teaching
from benchmarks.studies.record import RESULTS, record
from verl_arena import ArenaError
from verl_arena.hydra_config.compose import compose
from verl_arena.hydra_config.study_file import Study, read_study

HERE = Path(__file__).parent
RUNS = Path("runs/studies")
RATE = "actor_rollout_ref.actor.optim.lr"
SPARE_SEED = 0


def tuning_of(study: Study, arms: Sequence[str], rates: Sequence[str]) -> Study:
    """Each of these arms at each rate, on a seed and on problems that the study itself does not use."""
    tried = {
        f"{name} at {rate}": replace(study.arms[name], overrides=(*study.arms[name].overrides, f"{RATE}={rate}"))
        for name in arms
        for rate in rates
    }
    problems = f"data.val_files={teaching.FOLDER}/${{arena.prompts.task}}/tuning.jsonl"
    overrides = (*study.overrides, problems)
    return replace(study, claim="Each arm has a best rate.", arms=tried, seeds=(SPARE_SEED,), overrides=overrides)


def demo_of(name: str, study: Study, arm: str) -> list[str]:
    """The overrides of one arm as an ordinary run, which is scored before and after."""
    shown = ["trainer.val_before_train=true", f"trainer.experiment_name={name}-taught", "trainer.resume_mode=disable"]
    return study.overrides_of(arm, SPARE_SEED, shown)


def demo(overrides: Sequence[str]) -> None:
    _teach(overrides)
    command = [sys.executable, "-m", "verl.trainer.main_ppo", "--config-dir", str(HERE), *overrides]
    print(shlex.join(command), flush=True)
    sys.exit(subprocess.run(command, check=False).returncode)


def run(name: str, study: Study, overrides: Sequence[str]) -> None:
    for arm in study.arms:
        _teach(study.overrides_of(arm, SPARE_SEED, overrides))
    folder = RUNS / name
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / "study.yaml"
    file.write_text(json.dumps(asdict(study)))

    program = Path(sys.executable).with_name("verl-arena")
    started = time.monotonic()
    try:
        command = [str(program), "study", str(file), *overrides, "--config-dir", str(HERE), "--folder", str(folder)]
        status = subprocess.run(command, check=False).returncode
    finally:
        with (folder / "seconds").open("a") as seconds:
            print(time.monotonic() - started, file=seconds)
    if status:
        sys.exit(status)
    record(study, folder, RESULTS / f"{name}.json")


def _teach(overrides: Sequence[str]) -> None:
    if task := compose(overrides, HERE).arena.prompts.get("task"):
        teaching.build(task)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=sorted(path.stem for path in HERE.glob("*.yaml")))
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--tune", nargs="+", default=[], metavar="ARM", help="try these arms at several rates instead")
    instead.add_argument("--demo", metavar="ARM", help="train this arm once instead")
    parser.add_argument("--rates", nargs="+", default=["2e-3", "4e-3", "7e-3"])
    parser.add_argument("--data", type=Path, metavar="FILE", help="for svamp: the data set")
    args = parser.parse_args()
    if bool(args.data) != (args.name == svamp.NAME):
        parser.error("svamp needs --data FILE, and no other study takes it")
    if args.data:
        svamp.split(args.data)
    study = read_study(HERE / f"{args.name}.yaml")
    if unknown := [arm for arm in (*args.tune, args.demo) if arm and arm not in study.arms]:
        parser.error(f"{unknown[0]!r} is not one of: {', '.join(study.arms)}")
    if args.demo:
        demo([*demo_of(args.name, study, args.demo), *args.overrides])
    elif args.tune:
        run(f"{args.name}-tuning", tuning_of(study, args.tune, args.rates), args.overrides)
    else:
        run(args.name, study, args.overrides)


if __name__ == "__main__":
    try:
        main()
    except ArenaError as error:
        sys.exit(str(error))
