"""What a run remembers of its loggers between starts, so that it never writes to another run's logs."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from uuid import uuid4

import yaml

from verl_arena.storage.run_folder import RunFolder, step_in
from verl_arena.utils.files import replace_text


@dataclass
class LoggerState:
    """The run folder's `loggers.json`."""

    wandb_id: str = field(default_factory=lambda: uuid4().hex[:8])
    wandb_step: int = -1
    """The last step that wandb has."""
    events: str | None = None
    """TensorBoard's event file."""
    file: str | None = None
    """The file of verl's `file` logger."""
    folder: str | None = None
    """The run folder that all these belong to."""
    inode: int | None = None
    """That folder's, which a move keeps and a copy does not."""

    @classmethod
    def of(cls, run: RunFolder) -> "LoggerState":
        """Return the run's state. A copy of a run gets a new one, since the logs that it names are the original's."""
        try:
            state = cls(**json.loads(run.loggers.read_bytes()))
        except FileNotFoundError:
            return cls()
        except (ValueError, TypeError):
            run.announce(f"note: {run.loggers} is damaged, so the loggers restart from {run.metrics.name}.")
            return cls()
        return state if state._belongs_to(run) else cls()

    def save(self, run: RunFolder) -> None:
        self.folder = str(run.path.resolve())
        self.inode = run.path.stat().st_ino
        replace_text(run.loggers, json.dumps(asdict(self)))

    def _belongs_to(self, run: RunFolder) -> bool:
        folder = self.folder or _folder_of_last_start(run)
        if folder is None:
            return False
        if Path(folder).exists():
            return run.path.samefile(folder)
        return self.inode == run.path.stat().st_ino


def _folder_of_last_start(run: RunFolder) -> str | None:
    """Earlier releases did not record the folder in `loggers.json`, but the config of each start has it."""
    config = max(run.path.glob("previous/config_until_step_*.yaml"), key=step_in, default=None)
    if config is None:
        return None
    return yaml.safe_load(config.read_bytes())["trainer"]["default_local_dir"]
