"""Agon, with the fault that FAULT names striking in step FAULT_STEP, or while its checkpoint is written.

That step is the second of a start. The fault `a few fail` strikes in every step.
"""

import asyncio
import os
import signal
import time
import zlib
from dataclasses import dataclass

import psutil
import ray

from verl_arena.recipes.agon import Agon

FAULT = os.environ.get("FAULT")
STEP = int(os.environ.get("FAULT_STEP", 0))
EPISODES_A_STEP = 16
begun = []
"""The episodes of this start, which has one episode worker."""


def has_struck():
    return len(begun) > EPISODES_A_STEP


def reward(data_source, solution_str, ground_truth, extra_info=None):
    if has_struck() and FAULT == "too many fail":
        time.sleep(3600)
    if has_struck() and FAULT == "reward crashes":
        os.kill(os.getpid(), signal.SIGKILL)
    return (1.0, -1.0, 1.0, -1.0, None)[zlib.crc32(solution_str.encode()) % 5]


def driver():
    return next(parent for parent in psutil.Process().parents() if "verl.trainer.main_ppo" in parent.cmdline())


@dataclass
class Faulty(Agon):
    async def workflow(self, problem, team):
        # The driver rehearses the workflow before Ray starts.
        if not ray.is_initialized():
            return await super().workflow(problem, team)
        begun.append(problem)
        place = len(begun) % EPISODES_A_STEP
        if FAULT == "a few fail":
            if place == 1:
                raise LookupError("the workflow's own bug")
            if place == 2:
                return None
            if len(begun) == 3:
                await asyncio.sleep(3600)
        if has_struck() and FAULT == "too many fail" and place % 4:
            raise LookupError("the workflow's own bug")
        if has_struck() and FAULT == "SIGTERM":
            await asyncio.sleep(3600)
        return await super().workflow(problem, team)

    def waits_at(self, step):
        return False

    def batch(self, stage):
        self.step = stage.step
        if stage.step != STEP:
            return
        if FAULT == "disk full":
            (stage.run.episodes / f".train_{STEP:06d}.jsonl.gz.partial").symlink_to("/dev/full")
        elif FAULT == "SIGTERM":
            driver().terminate()
        elif FAULT == "SIGINT twice":
            for _ in range(2):
                driver().send_signal(signal.SIGINT)
                time.sleep(3)
            time.sleep(3600)

    def save(self, folder):
        if FAULT == "SIGTERM":
            # Longer than Ray's own handler would let the driver live.
            time.sleep(5)
        if FAULT == "killed while saving" and self.step == STEP:
            assert (folder.parent / "policies/a/adapter_model.safetensors").exists()
            for process in (driver(), psutil.Process()):
                process.kill()
