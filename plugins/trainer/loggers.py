"""verl's loggers, so that a run has one curve of its own in each, with no step twice, however often it resumes."""

import itertools
import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from verl.utils.tracking import Tracking

from verl_arena.plugins.trainer.logger_state import LoggerState
from verl_arena.storage.run_folder import RunFolder
from verl_arena.utils.variables import with_variables

_REPLAYED = ["wandb", "tensorboard", "file"]
"""These get all of `metrics.jsonl` again, which has exactly the steps that count."""
_EVENTS = "events.out.tfevents.*"


class Loggers(Tracking):
    """wandb takes no step back, so it keeps the first values of a step that is trained again."""

    def __init__(self, config: Mapping[str, Any], run: RunFolder) -> None:
        self._variables = ExitStack()
        trainer = config["trainer"]
        backends = [trainer["logger"]] if isinstance(trainer["logger"], str) else list(trainer["logger"])
        project, experiment = trainer["project_name"], trainer["experiment_name"]
        self._run = run
        self._state = LoggerState.of(run)
        rows = run.read_metrics()
        if not rows:
            self._start_afresh()

        # verl's loggers take their ids and paths from the environment alone.
        variables = self._wandb_variables() if "wandb" in backends else {}
        if "file" in backends:
            self._state.file = variables["VERL_FILE_LOGGER_PATH"] = str(self._log_file(project, experiment))
        if "tensorboard" in backends:
            self._choose_tensorboard_folder(project, experiment)
        with with_variables(variables):
            super().__init__(project, experiment, backends, config)

        if "wandb" in self.logger and self.logger["wandb"].run.resumed:
            self._state.wandb_step = self.logger["wandb"].run.step - 1
        for row in rows:
            metrics = {name: value for name, value in row.items() if name != "step" and value is not None}
            self.log(metrics, row["step"], _REPLAYED)
        if "tensorboard" in self.logger:
            self._replace_events()
        if run.loggers.exists() or self.logger.keys() & set(_REPLAYED):
            self._state.save(run)

    def log(self, data: dict[str, Any], step: int, backend: list[str] | None = None) -> None:
        asked = list(self.logger) if backend is None else backend
        super().log(data, step, [name for name in asked if name != "wandb"])
        if "tensorboard" in self.logger and backend is None:
            self.logger["tensorboard"].writer.flush()
        if "wandb" in asked and "wandb" in self.logger and step > self._state.wandb_step:
            # Or else it would wait for the next step, and a crash would lose it.
            self.logger["wandb"].log(data, step=step, commit=True)
            self._state.wandb_step = step
            self._state.save(self._run)

    def finish(self, exit_code: int = 0) -> None:
        with self._variables:
            super().finish(exit_code)

    def _start_afresh(self) -> None:
        """Move the logs of an earlier run in this folder to `previous/`, so that they are not joined to the new."""
        for name in filter(None, (self._state.events, self._state.file)):
            if Path(name).is_file():
                previous = self._run.path / "previous"
                previous.mkdir(exist_ok=True)
                shutil.move(name, next(path for path in _numbered(previous / Path(name).name) if not path.exists()))
        self._state = LoggerState()

    def _wandb_variables(self) -> dict[str, str]:
        if "wandb" in sys.modules:
            # It reads the environment once, and a study trains several runs in this process.
            sys.modules["wandb"].teardown()
        named = os.environ.get("WANDB_RUN_ID")
        if named and named != self._state.wandb_id:
            self._state.wandb_id, self._state.wandb_step = named, -1
        return {"WANDB_RUN_ID": self._state.wandb_id, "WANDB_RESUME": os.environ.get("WANDB_RESUME", "allow")}

    def _choose_tensorboard_folder(self, project: str, experiment: str) -> None:
        """Keep verl's folder, unless another run's curves are in it."""
        named = os.environ.get("TENSORBOARD_DIR")
        usual = Path(named or f"tensorboard_log/{project}/{experiment}").absolute()
        name = self._run.path.resolve().name
        other = usual / name if named else usual.with_name(f"{usual.name}-{name}")
        events = Path(self._state.events or "")
        own = events.parent if events.is_file() else None
        candidates = itertools.chain([usual], _numbered(other))
        folder = next(path for path in candidates if path == own or not any(path.glob(_EVENTS)))
        if folder != usual:
            self._run.announce(f"note: TensorBoard's curves are in {folder}, since {usual} has another run's.")
            # It stays set until the end, since validation samples get a writer of their own later.
            self._variables.enter_context(with_variables({"TENSORBOARD_DIR": str(folder)}))

    def _log_file(self, project: str, experiment: str) -> Path:
        """Return verl's file, which it empties on opening, unless that has something of another run's."""
        root = Path(os.environ.get("VERL_FILE_LOGGER_ROOT", ".")).expanduser()
        usual = Path(os.environ.get("VERL_FILE_LOGGER_PATH") or root / project / f"{experiment}.jsonl").absolute()
        other = usual.with_stem(f"{usual.stem}-{self._run.path.resolve().name}")
        candidates = itertools.chain([usual], _numbered(other))
        file = next(path for path in candidates if str(path) == self._state.file or not _has_content(path))
        if file != usual:
            self._run.announce(f"note: the file logger writes {file}, since {usual} is not this run's.")
        file.parent.mkdir(parents=True, exist_ok=True)
        return file

    def _replace_events(self) -> None:
        """Remove the event file of the start before, now that the new one has its steps."""
        writer = self.logger["tensorboard"].writer
        writer.flush()
        folder = Path(writer.get_logdir()).absolute()
        earlier = Path(self._state.events or "")
        if earlier.parent == folder:
            earlier.unlink(missing_ok=True)
        newest = max(folder.glob(f"{_EVENTS}.{os.getpid()}.*"), key=lambda path: path.stat().st_mtime_ns)
        self._state.events = str(newest)


def _has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _numbered(path: Path) -> Iterator[Path]:
    """Yield the path, and then the same with -2, -3 and so on."""
    yield path
    ending = ".jsonl" if path.suffix == ".jsonl" else ""
    for number in itertools.count(2):
        yield path.with_name(f"{path.name.removesuffix(ending)}-{number}{ending}")
