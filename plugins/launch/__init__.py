"""What runs in the driver: the checks before Ray starts, and the console."""

from verl_arena.plugins.launch.callback import Launch

# Configs name it by this path.
__all__ = ["Launch"]
