"""Teach a study's model, run the study, and add its runs to benchmarks/results.

    python -m benchmarks.studies routing [KEY=VALUE ...]
    python -m benchmarks.studies routing --arms shared --seeds 1 2
    python -m benchmarks.studies routing --tune shared "doubly robust"
    python -m benchmarks.studies routing --demo "doubly robust"
    python -m benchmarks.studies app --data SVAMP.json

The same command goes on where it stopped, except for a demo.
"""

import argparse
import json
import shlex
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from benchmarks.studies import svamp, teaching, tuning
from benchmarks.studies.record import read_result, record
from verl_arena import ArenaError
from verl_arena.hydra_config.compose import compose
from verl_arena.hydra_config.study_file import Study, read_study

HERE = Path(__file__).parent
RUNS = Path("runs/studies")


def demo_of(name: str, study: Study, arm: str) -> list[str]:
    """The overrides of one arm as an ordinary run, which is scored before and after."""
    shown = ["trainer.val_before_train=true", f"trainer.experiment_name={name}-taught", "trainer.resume_mode=disable"]
    return replace(study, overrides=(*study.overrides, *shown)).overrides_of(arm, tuning.SPARE_SEEDS[0])


def demo(overrides: Sequence[str]) -> None:
    _teach(overrides)
    command = [sys.executable, "-m", "verl.trainer.main_ppo", "--config-dir", str(HERE), *overrides]
    print(shlex.join(command), flush=True)
    sys.exit(subprocess.run(command, check=False).returncode)


def run(name: str, study: Study) -> None:
    for arm in study.arms:
        _teach(study.overrides_of(arm, 0))
    folder = RUNS / name
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / "study.yaml"
    file.write_text(json.dumps(asdict(study)))

    program = Path(sys.executable).with_name("verl-arena")
    try:
        command = [str(program), "study", str(file), "--config-dir", str(HERE), "--folder", str(folder)]
        status = subprocess.run(command, check=False).returncode
    finally:
        record(study, folder, name)
    if status:
        sys.exit(status)


def tune(name: str, study: Study, arms: Sequence[str]) -> None:
    """Widen each arm's grid of rates until its best is not at an edge."""
    while True:
        so_far = read_result(f"{name}-tuning")
        trials = [(arm, rate) for arm in arms for rate in tuning.rates_to_try(study, arm, so_far)]
        if not trials:
            break
        run(f"{name}-tuning", tuning.tuning_of(study, trials))
    for arm in arms:
        grid = tuning.grid_of(study, arm, so_far)
        shown = ", ".join(f"{score:.3f} at {tuning.spelled(rate)}" for rate, score in grid.items())
        print(f"{arm}: best at {tuning.spelled(tuning.best_rate(study, grid))} ({shown})")


def _teach(overrides: Sequence[str]) -> None:
    if task := compose(overrides, HERE).arena.prompts.get("task"):
        teaching.build(task)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=sorted(path.stem for path in HERE.glob("*.yaml")))
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--arms", nargs="+", default=[], metavar="ARM", help="run only these arms")
    instead.add_argument("--tune", nargs="+", default=[], metavar="ARM", help="find these arms' best rates instead")
    instead.add_argument("--demo", metavar="ARM", help="train this arm once instead")
    parser.add_argument("--seeds", nargs="+", type=int, metavar="SEED", help="run only these seeds")
    parser.add_argument("--data", type=Path, metavar="FILE", help="for app and svamp: the data set")
    args = parser.parse_args()
    if bool(args.data) != (args.name in svamp.STUDIES):
        parser.error("app and svamp need --data FILE, and no other study takes it")
    if args.seeds and (args.tune or args.demo):
        parser.error("--tune and --demo have seeds of their own")
    if args.data:
        svamp.split(args.data)
    study = read_study(HERE / f"{args.name}.yaml")
    if unknown := [arm for arm in (*args.arms, *args.tune, args.demo) if arm and arm not in study.arms]:
        parser.error(f"{unknown[0]!r} is not one of: {', '.join(study.arms)}")
    arms = {name: replace(arm, overrides=(*arm.overrides, *args.overrides)) for name, arm in study.arms.items()}
    study = replace(study, arms={name: arms[name] for name in args.arms or arms}, seeds=args.seeds or study.seeds)
    if args.demo:
        demo(demo_of(args.name, study, args.demo))
    elif args.tune:
        tune(args.name, study, args.tune)
    else:
        run(args.name, study)


if __name__ == "__main__":
    try:
        main()
    except ArenaError as error:
        sys.exit(str(error))
