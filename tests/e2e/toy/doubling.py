"""A role that is paid for what its MCP tool returns. FAULTS lists `PROCESS@STEP`, each to be killed once.

In place of a process, `Ctrl-C` goes to the whole group, as from a terminal.
"""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from verl_arena import Recipe


async def workflow(problem, team):
    turn = await team.solver.say()
    turn.pay(result=sum(float(call.result) / 18 for call in turn.calls if call.valid))
    return turn


@dataclass
class Mortal(Recipe):
    def batch(self, stage):
        for fault in os.environ.get("FAULTS", "").split():
            name, step = fault.split("@")
            struck = Path(stage.run.path.parent, fault)
            if stage.step == int(step) and not struck.exists():
                struck.touch()
                driver = next(own for own in psutil.Process().parents() if "verl.trainer.main_ppo" in own.cmdline())
                if name == "Ctrl-C":
                    os.killpg(driver.pid, signal.SIGINT)
                    while not stage.run.stop.exists():
                        time.sleep(0.1)
                    stage.run.check_stop()
                next(child for child in driver.children(recursive=True) if name in " ".join(child.cmdline())).kill()
