"""Agon, with the fault that FAULT names striking in step FAULT_STEP, or while its checkpoint is written."""

import asyncio
import os
import signal
import time
import zlib
from dataclasses import dataclass

import psutil

from verl_arena.recipes.agon import Agon

FAULT, STEP, struck = os.environ.get("FAULT"), int(os.environ.get("FAULT_STEP", 0)), []


def reward(data_source, solution_str, ground_truth, extra_info=None):
    if struck and FAULT == "reward hangs":
        time.sleep(3600)
    if struck and FAULT == "reward crashes":
        os.kill(os.getpid(), signal.SIGKILL)
    return (1.0, -1.0, 1.0, -1.0, float("nan"))[zlib.crc32(solution_str.encode()) % 5]


def driver():
    return next(parent for parent in psutil.Process().parents() if "verl.trainer.main_ppo" in parent.cmdline())


@dataclass
class Faulty(Agon):
    async def measure(self, play):
        if play.step == STEP:
            struck.append(True)
            if FAULT in ("SIGINT", "SIGTERM"):
                await asyncio.sleep(3600)
        await super().measure(play)

    def batch(self, stage):
        self.step = stage.step
        if stage.step != STEP:
            return
        if FAULT == "disk full":
            (stage.run.episodes / f".train_{STEP:06d}.jsonl.partial").symlink_to("/dev/full")
        elif FAULT in ("SIGINT", "SIGTERM"):
            driver().send_signal(getattr(signal, FAULT))
        elif FAULT == "SIGINT twice":
            for _ in range(2):
                driver().send_signal(signal.SIGINT)
                time.sleep(3)
            time.sleep(3600)
        elif FAULT.startswith("ray::"):
            next(child for child in driver().children(recursive=True) if FAULT in " ".join(child.cmdline())).kill()

    def save(self, folder):
        if FAULT == "SIGTERM":
            # Longer than Ray's own handler would let the driver live.
            time.sleep(5)
        if FAULT == "killed while saving" and self.step == STEP:
            assert (folder.parent / "policies/a/adapter_model.safetensors").exists()
            for process in (driver(), psutil.Process()):
                process.kill()
