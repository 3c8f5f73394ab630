"""Finding an arm's best learning rate, on seeds and problems that no study uses."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from decimal import Decimal
from statistics import fmean

from benchmarks.studies.record import PROBLEMS, Result, scores, settings_of
from benchmarks.studies.teaching import FOLDER
from verl_arena.hydra_config.study_file import Study

RATE = "actor_rollout_ref.actor.optim.lr"
SPARE_SEEDS = (101, 102, 103)
_LOWER_IS_BETTER = ("val/exploitability",)


def rate_of(study: Study, arm: str) -> Decimal:
    *_, last = (item for item in study.overrides_of(arm, 0) if item.startswith(f"{RATE}="))
    return Decimal(last.partition("=")[2])


def spelled(rate: Decimal) -> str:
    """As the studies' files write a rate, such as `1.6e-2`."""
    return f"{rate.normalize():e}"


def tuning_of(study: Study, trials: Iterable[tuple[str, Decimal]]) -> Study:
    """Return a study of each of these arms at its rate."""
    arms = {}
    for arm, rate in trials:
        own = study.arms[arm]
        arms[f"{arm} at {spelled(rate)}"] = replace(own, overrides=(*own.overrides, f"{RATE}={spelled(rate)}"))
    overrides = (*study.overrides, f"{PROBLEMS}={FOLDER}/${{arena.prompts.task}}/tuning.jsonl")
    return replace(study, claim="Each arm has a best rate.", arms=arms, seeds=SPARE_SEEDS, overrides=overrides)


def grid_of(study: Study, arm: str, tuning: Result) -> dict[Decimal, float]:
    """Return the arm's mean score at each rate that all spare seeds have tried, under its present settings."""
    grid = {}
    for name, tried in tuning.items():
        tuned, _, rate = name.rpartition(" at ")
        is_whole = tuned == arm and scores(tried).keys() == set(SPARE_SEEDS)
        if is_whole and tried["settings"] == settings_of(tuning_of(study, [(arm, Decimal(rate))]), name):
            grid[Decimal(rate)] = fmean(scores(tried).values())
    return dict(sorted(grid.items()))


def best_rate(study: Study, grid: Mapping[Decimal, float]) -> Decimal:
    return (min if study.metric in _LOWER_IS_BETTER else max)(grid, key=grid.__getitem__)


def rates_to_try(study: Study, arm: str, tuning: Result) -> list[Decimal]:
    """Return what is missing of the best rate so far, its half and its double. The search begins at the arm's own."""
    grid = grid_of(study, arm, tuning)
    middle = best_rate(study, grid) if grid else rate_of(study, arm)
    return [rate for rate in (middle / 2, middle, middle * 2) if rate not in grid]
