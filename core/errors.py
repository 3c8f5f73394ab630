"""The exceptions that the project raises on purpose."""


class ArenaError(Exception):
    """A fault the user can mend. The message names the cause and the fix, and is shown without our traceback."""


class Stopped(ArenaError):
    """The run was asked to stop."""


class WorkerDied(ArenaError):
    """One of the run's processes has crashed or been killed."""


class PromptRefused(ArenaError):
    """An endpoint will not answer this one prompt, such as one that is too long. It may well answer the next."""
