"""Teach a study's model, run the study, and keep its result in benchmarks/results.

    python -m benchmarks.studies routing [KEY=VALUE ...]
    python -m benchmarks.studies routing --tune shared "doubly robust" --rates 1e-3 3e-3

The same command goes on where it stopped.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from benchmarks.studies import teaching
from benchmarks.studies.record import RESULTS, record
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


def run(name: str, study: Study, overrides: Sequence[str]) -> None:
    for arm in study.arms:
        if task := compose(study.overrides_of(arm, SPARE_SEED, overrides), HERE).arena.prompts.get("task"):
            teaching.build(task)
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=sorted(path.stem for path in HERE.glob("*.yaml")))
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--tune", nargs="+", metavar="ARM", help="try these arms at several rates instead")
    parser.add_argument("--rates", nargs="+", default=["1e-3", "2e-3", "4e-3"])
    args = parser.parse_args()
    study = read_study(HERE / f"{args.name}.yaml")
    if not args.tune:
        run(args.name, study, args.overrides)
    elif unknown := [arm for arm in args.tune if arm not in study.arms]:
        parser.error(f"{unknown[0]!r} is not one of: {', '.join(study.arms)}")
    else:
        run(f"{args.name}-tuning", tuning_of(study, args.tune, args.rates), args.overrides)


if __name__ == "__main__":
    main()
