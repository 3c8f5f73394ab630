"""The Hydra callback that runs in the driver: everything before Ray starts, and the console while it runs."""

import logging
import sys
import traceback
from typing import Any

from hydra.core.utils import JobReturn, JobStatus
from hydra.experimental.callback import Callback
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from verl_arena.errors import ArenaError, Stopped
from verl_arena.plugins.failures import root_cause
from verl_arena.plugins.launch.hardware import cluster_address
from verl_arena.plugins.launch.opening import open_run
from verl_arena.plugins.launch.preflight import prepare
from verl_arena.plugins.launch.terminal import Terminal
from verl_arena.plugins.resources import wait_for_cluster
from verl_arena.plugins.stopping import EXIT_STATUS, stop_on_sigterm


class Launch(Callback):
    """Hydra turns a callback's exceptions into warnings and carries on, so failures here leave by SystemExit."""

    def on_run_start(self, config: DictConfig, **kwargs: Any) -> None:
        # The task gets its copy of the config after this hook, and before `on_job_start`.
        # Hydra has just turned on INFO logging, at which the model hub's client prints every request.
        logging.getLogger("httpx").setLevel(logging.WARNING)
        try:
            plan = prepare(config)
            self._lock = open_run(plan, config)
            total = config.trainer.total_training_steps
            self._terminal = Terminal(plan.run, total, plan.step, plan.header, list(config.arena.console))
        except (ArenaError, OmegaConfBaseException, OSError) as error:
            sys.exit(f"verl-arena: {error}")
        except Exception:
            sys.exit(traceback.format_exc())
        if plan.finished:
            self._terminal.finish("This run is complete. trainer.resume_mode=disable starts it again.")
            sys.exit(0)
        try:
            if address := cluster_address(config):
                wait_for_cluster(config, address, plan.run.announce)
            stop_on_sigterm(plan.run)
        except Exception as error:
            self._terminal.fail(error)
            sys.exit(1)

    def on_job_end(self, config: DictConfig, job_return: JobReturn, **kwargs: Any) -> None:
        if job_return.status == JobStatus.COMPLETED:
            self._terminal.finish()
            return
        try:
            job_return.return_value  # noqa: B018 - reading it raises the job's exception
        except Exception as error:
            self._terminal.fail(error)
            sys.exit(EXIT_STATUS if isinstance(root_cause(error), Stopped) else 1)

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        sys.exit("verl-arena: Hydra's --multirun is not supported, because a run owns its process. Use a shell loop.")
