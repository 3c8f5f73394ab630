"""verl's engine on one CPU rank, without Ray: `python -m tests.family_trainer FOLDER`.

It has a process to itself, because verl replaces some families' methods. Each `FOLDER/*/case.pt` gets a `result.pt`.
"""

import sys
import traceback
from pathlib import Path

import torch
from verl.plugin.platform.platform_manager import set_platform

from verl_arena.plugins.cpu.platform import CpuPlatform


def run(config, adapter, turns):
    from verl.utils.config import omega_conf_to_dataclass

    from verl_arena.plugins.trainer.batch import build_batch
    from verl_arena.plugins.workers.adapters import AdapterStore
    from verl_arena.plugins.workers.engine import PolicyEngine
    from verl_arena.storage.checkpoint import PolicyState
    from verl_arena.training.samples import to_samples

    model, actor = map(omega_conf_to_dataclass, (config.model, config.actor))
    actor.engine.use_remove_padding = model.use_remove_padding
    engine = PolicyEngine(model, actor.engine, actor.optim, actor.checkpoint)
    engine.initialize()
    bank = AdapterStore(engine)
    bank.add("a", PolicyState(adapter))
    bank.select("a")

    flags = {"use_remove_padding": model.use_remove_padding, "use_dynamic_bsz": True, "max_token_len_per_gpu": 1024}
    batch = build_batch(to_samples(turns, join=False), **flags)
    with engine.eval_mode():
        rows = engine.infer_batch(batch.clone(), None)["model_output"]["log_probs"].unbind()
    with engine.train_mode():
        engine.train_batch(batch, lambda model_output, **_: (-model_output["log_probs"].values().mean(), {}))
    logprobs = [row[len(turn.prompt_ids) - 1 : -1] for row, turn in zip(rows, turns, strict=True)]
    return {"logprobs": logprobs, "trained": bank.gather().adapter}


if __name__ == "__main__":
    home = Path(sys.argv[1])
    set_platform(CpuPlatform())
    torch.distributed.init_process_group("gloo", f"file://{home / 'store'}", rank=0, world_size=1)
    for case in sorted(home.glob("*/case.pt")):
        try:
            result = run(**torch.load(case, weights_only=False))
        except Exception:
            result = {"error": traceback.format_exc()}
        torch.save(result, case.with_name("result.pt"))
