"""SCOPE in a trainer that is killed once in the challenger's phase, and once while it fills the pool."""

import os
import signal
from dataclasses import dataclass, replace

from verl_arena.recipes.scope import Scope


@dataclass
class Fragile(Scope):
    def batch(self, stage):
        def die_once(place):
            if not (marker := stage.run.path.parent / place).exists():
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)

        def play(problems, samples):
            if any(stage.run.path.glob("pools/progress*")):
                die_once("pool")
            return stage.play(problems, samples)

        if stage.step == 2:
            die_once("challenger")
        return super().batch(replace(stage, play=play))
