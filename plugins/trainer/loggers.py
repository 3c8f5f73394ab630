"""verl's loggers, so that a resumed run has one TensorBoard curve and one wandb run, with no step twice."""

import json
import os
import sys
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from verl.utils.tracking import Tracking

from verl_arena.storage.run_folder import RunFolder
from verl_arena.utils.files import written_aside

_REWRITTEN = ("tensorboard", "file")
"""These get all of `metrics.jsonl` again, which has exactly the steps that count."""


class Loggers(Tracking):
    """wandb takes no step back, so it keeps the first values of a step that is trained again."""

    def __init__(self, config: Mapping[str, Any], run: RunFolder) -> None:
        trainer = config["trainer"]
        backends = [trainer["logger"]] if isinstance(trainer["logger"], str) else list(trainer["logger"])
        self._path = run.loggers
        self._state: dict[str, Any] = json.loads(self._path.read_text()) if self._path.exists() else {}
        rows = run.read_metrics()
        if not rows:
            self._set_curves_aside(run)
            self._state = {}
        self._state.setdefault("wandb_id", os.environ.get("WANDB_RUN_ID") or uuid.uuid4().hex[:8])

        if "wandb" in backends and "wandb" in sys.modules:
            # It reads the environment once, and a study trains several runs in this process.
            sys.modules["wandb"].teardown()
        with _environment(WANDB_RUN_ID=self._state["wandb_id"], WANDB_RESUME="allow"):
            super().__init__(trainer["project_name"], trainer["experiment_name"], backends, config)
        if "wandb" in self.logger and self.logger["wandb"].run.resumed:
            self._state["wandb_step"] = self.logger["wandb"].run.step - 1
        again = self._replace_curves()
        for row in rows:
            self.log(
                {name: value for name, value in row.items() if name != "step" and value is not None}, row["step"], again
            )
        self._save()

    def log(self, data: dict[str, Any], step: int, backend: list[str] | None = None) -> None:
        asked = list(self.logger) if backend is None else backend
        super().log(data, step, [name for name in asked if name != "wandb"])
        if "tensorboard" in self.logger and backend is None:
            self.logger["tensorboard"].writer.flush()
        if "wandb" in asked and "wandb" in self.logger and step > self._state.get("wandb_step", -1):
            # Or else it would wait for the next step, and a crash would lose it.
            self.logger["wandb"].log(data, step=step, commit=True)
            self._state["wandb_step"] = step
            self._save()

    def _replace_curves(self) -> list[str]:
        """Remove the event file of the start before. Returns the loggers that may lack earlier steps."""
        if "tensorboard" not in self.logger:
            return ["wandb", "file"]
        folder = Path(self.logger["tensorboard"].writer.get_logdir()).absolute()
        own = max(folder.glob(f"events.out.tfevents.*.{os.getpid()}.*"), key=lambda path: path.stat().st_mtime_ns)
        earlier = self._state.get("events")
        self._state["events"] = str(own)
        if earlier:
            Path(earlier).unlink(missing_ok=True)
        # A run of release 0.1.0 has a file that we do not know, and its steps are there already.
        is_complete = not earlier and len(list(folder.glob("events.out.tfevents.*"))) > 1
        return ["wandb", "file"] if is_complete else ["wandb", *_REWRITTEN]

    def _set_curves_aside(self, run: RunFolder) -> None:
        """Those of an earlier run in this folder, which TensorBoard would join to the new one's."""
        earlier = Path(self._state.get("events", ""))
        if earlier.is_file():
            (run.path / "previous").mkdir(exist_ok=True)
            (run.path / "previous" / earlier.name).write_bytes(earlier.read_bytes())
            earlier.unlink()

    def _save(self) -> None:
        if self.logger.keys() & {"wandb", "tensorboard"}:
            with written_aside(self._path) as aside:
                aside.write_text(json.dumps(self._state))


@contextmanager
def _environment(**values: str) -> Iterator[None]:
    """verl's call of `wandb.init` takes no id, and wandb reads these. A user's own values stay."""
    added = values.keys() - os.environ.keys()
    os.environ.update({name: values[name] for name in added})
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
