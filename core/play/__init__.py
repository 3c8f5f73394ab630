"""Playing one episode: the team, its turns and tools, grading and replays."""

from verl_arena.play.play import Play

__all__ = ["Play"]
