"""What runs in verl's trainer process. Importing it registers the trainer."""

from verl_arena.plugins.trainer.verl_trainer import TRAINER_MODE, ArenaTrainer

__all__ = ["TRAINER_MODE", "ArenaTrainer"]
