"""The Hydra callback that runs in the driver: everything before Ray starts, and the console while it runs."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from hydra.core.global_hydra import GlobalHydra
from hydra.core.utils import JobReturn, JobStatus
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from verl_arena.errors import ArenaError
from verl_arena.hydra_config.environment import seal
from verl_arena.hydra_config.errors import config_errors
from verl_arena.hydra_config.moved_keys import follow_moved_keys
from verl_arena.hydra_config.overrides import overridden_keys
from verl_arena.hydra_config.paths import config_dir_of
from verl_arena.hydra_config.study_file import study_of_sweep
from verl_arena.plugins.failures import is_death
from verl_arena.plugins.launch.forks import fork_workers_from, start_fork_server
from verl_arena.plugins.launch.opening import open_run
from verl_arena.plugins.launch.preflight import prepare
from verl_arena.plugins.launch.restarts import Restarts
from verl_arena.plugins.launch.session import ray_session
from verl_arena.plugins.launch.terminal import Terminal
from verl_arena.plugins.stopping import exit_status
from verl_arena.utils.secrets import masked


class Launch(Callback):
    """Hydra turns a callback's exceptions into warnings and carries on, so failures here leave by SystemExit."""

    def on_run_start(self, config: DictConfig, **kwargs: Any) -> None:
        # The task gets its copy of the config after this hook, and before `on_job_start`.
        self._restarts = Restarts()
        self._until_job_ends = ExitStack()
        with _exiting_on_errors():
            follow_moved_keys(config)
            seal(config)
            fork_server = start_fork_server(config)
            plan = self._plan = prepare(config)
            self._lock = open_run(plan, config)
            fork_workers_from(fork_server, config)
            self._terminal = Terminal(plan)
        if plan.finished:
            self._terminal.finish("This run is complete. trainer.resume_mode=disable starts it again.")
            sys.exit(0)
        try:
            session = ray_session(config, plan.arena.settings, [plan.run], self._terminal.say)
            self._until_job_ends.enter_context(session)
        except Exception as error:
            self._terminal.fail(error)
            sys.exit(1)

    def on_job_end(self, config: DictConfig, job_return: JobReturn, **kwargs: Any) -> None:
        self._until_job_ends.close()
        if job_return.status == JobStatus.COMPLETED:
            self._terminal.finish()
            return
        try:
            job_return.return_value  # noqa: B018 - reading it raises the job's exception
        except Exception as error:
            self._terminal.fail(error)
            run, max_restarts = self._plan.run, self._plan.arena.settings.arena.max_restarts
            if is_death(error) and not run.stop.exists():
                self._lock.release()
                own = ["trainer.resume_mode=auto", "trainer.resume_from_path=null"] if run.checkpoints() else []
                self._restarts.restart(max_restarts, self._terminal.out, self._terminal.err, own)
            sys.exit(exit_status(error))

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        """A sweep is run as a study, in place of Hydra's own loop over `main_ppo`."""
        from verl_arena.plugins.launch.study.driver import run_study

        items: Any = OmegaConf.to_container(config.hydra.overrides.task)
        # The runs' configs are composed anew, and Hydra allows one application at a time.
        GlobalHydra.instance().clear()
        with _exiting_on_errors():
            study = study_of_sweep(items, default_seed=config.arena.seed)
            folder = Path("runs/sweep")
            if "trainer.default_local_dir" in overridden_keys(items):
                folder = Path(config.trainer.default_local_dir)
            sys.exit(run_study(study, folder, config_dir_of(config)))


@contextmanager
def _exiting_on_errors() -> Iterator[None]:
    """End the program on any error, with credentials masked. Only an unexpected one shows its traceback."""
    try:
        with config_errors():
            yield
    except (ArenaError, OSError) as error:
        sys.exit(masked(f"verl-arena: {error}"))
    except KeyboardInterrupt as error:
        sys.exit(exit_status(error))
    except Exception:
        sys.exit(masked(traceback.format_exc()))
