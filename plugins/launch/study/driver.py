"""Running a study to its end, and comparing its arms."""

import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

import ray
from verl.trainer.main_ppo import TaskRunnerV1, run_ppo

from verl_arena.errors import Stopped
from verl_arena.hydra_config.arms import arms_of
from verl_arena.hydra_config.study_file import Study
from verl_arena.plugins.failures import describe, is_death, root_cause
from verl_arena.plugins.launch.cluster import Shipper
from verl_arena.plugins.launch.opening import claim
from verl_arena.plugins.launch.restarts import Restarts
from verl_arena.plugins.launch.session import ray_session
from verl_arena.plugins.launch.study.jobs import Job, open_job, shared_config
from verl_arena.plugins.launch.study.progress import Progress
from verl_arena.plugins.stopping import exit_status
from verl_arena.results.comparison import Comparison
from verl_arena.results.comparison_page import comparison_text, write_comparison
from verl_arena.results.headline_metric import headline_metric
from verl_arena.storage.study_folder import StudyFolder


def run_study(study: Study, path: Path, config_dir: Path | None, more: Sequence[str] = ()) -> int:
    """Returns the exit status. It takes over the process's output, so nothing should be printed afterwards."""
    restarts = Restarts()
    study.check(more)
    folder = StudyFolder(path.expanduser().resolve())
    with claim(folder.lock, f"Another study or run is using {folder.path}."):
        print(f"study       {len(study.arms)} arms x {len(study.seeds)} seeds in {folder.path}", flush=True)
        shipper = Shipper(folder.path)
        # Seed by seed, so that whatever has finished can be paired.
        jobs = [open_job(study, a, seed, folder, config_dir, more, shipper) for seed in study.seeds for a in study.arms]
        folder.write_manifest(study.claim, study.metric, [job.run for job in jobs])
        waiting = [job for job in jobs if not job.finished]
        starts = len({job.workers for job in waiting})
        print(f"runs        {len(waiting)} of {len(jobs)} to train, in {starts} start{'s' * (starts != 1)} of verl")

        folder.clear_journal()
        progress = Progress(folder, jobs, study.metric)
        try:
            failed = _train_all(waiting, folder, progress, restarts)
            progress.close()
            _compare(study, [job for job in jobs if job not in failed], failed, folder, progress)
        except (Exception, KeyboardInterrupt) as error:
            progress.close()
            traceback.print_exception(error)
            progress.say(
                f"\nverl-arena: {describe(error)}\nThe full log is {folder.log}. The same command resumes the study."
            )
            return exit_status(error)
    return 1 if failed else 0


def _train_all(waiting: list[Job], folder: StudyFolder, progress: Progress, restarts: Restarts) -> list[Job]:
    """Returns the jobs that failed. A failure may have left the workers in any state, so the rest get new ones."""
    failed: list[Job] = []
    while waiting:
        together = [job for job in waiting if job.workers == waiting[0].workers]
        reason = _train_in_turn(together, folder, progress, restarts)
        progress.catch_up()
        # If none has begun, the start itself failed, and would for each of them.
        tried = [job for job in together if job.run.path in folder.recorded("began")] or together
        culprits = [job for job in tried if job.run.path not in folder.recorded("ended")]
        for job in culprits:
            progress.failed(job, reason)
        failed += culprits
        waiting = [job for job in waiting if job not in tried]
    return failed


def _train_in_turn(jobs: Sequence[Job], folder: StudyFolder, progress: Progress, restarts: Restarts) -> str:
    """One start of verl. Returns why it failed, if it did."""
    config = shared_config(jobs, folder)
    try:
        with ray_session(config, jobs[0].settings, [job.run for job in jobs], progress.say):
            run_ppo(config, TaskRunnerV1)
    except Exception as error:
        if isinstance(root_cause(error), Stopped):
            raise
        traceback.print_exception(error)
        max_restarts = jobs[0].settings.arena.max_restarts
        if is_death(error) and max_restarts:
            progress.say(describe(error))
            restarts.restart(max_restarts, progress.out, progress.err)
        return describe(error)
    finally:
        sys.stdout.flush()
        ray.shutdown()
    return ""


def _compare(study: Study, done: Sequence[Job], failed: Sequence[Job], folder: StudyFolder, progress: Progress) -> None:
    in_arms_order = sorted(done, key=lambda job: list(study.arms).index(job.arm))
    runs = [job.run for job in in_arms_order]
    arms, notes = arms_of(runs)
    notes += [f"{job} failed, and is left out." for job in failed]
    comparison = Comparison(arms, study.metric or headline_metric(runs), study.claim, notes)
    data, page = write_comparison(comparison, folder.comparison)
    progress.say(f"\n{comparison_text(comparison)}\n\nresults in {folder.path}: {page.name}, {data.name}, arms/")
    if failed:
        progress.say(f"The full log is {folder.log}. The same command tries the failed runs again.")
