"""Our engine and verl's stock one on two ranks, without Ray: `python -m tests.engine_ranks FOLDER`.

Each `FOLDER/*/case.pt` gets a `result.pt`, with both engines' gradients.
"""

import functools
import sys
from pathlib import Path

import torch
from verl.utils.config import omega_conf_to_dataclass
from verl.workers.engine.fsdp import FSDPEngineWithLMHead
from verl.workers.utils.losses import ppo_loss

from tests.update_cases import stock_engine
from verl_arena.models.head import CHUNK_LOGITS
from verl_arena.plugins.trainer.batch import balanced, balanced_by_prefix, build_batch
from verl_arena.plugins.workers.engine import PolicyEngine

RANKS = 2


class AmongLegalMoves(FSDPEngineWithLMHead):
    """verl's engine, with the logits of illegal tokens pushed out of reach before it reads them."""

    def prepare_model_outputs(self, output, output_args, micro_batch, logits_processor_func):
        bias = torch.zeros_like(output.logits)
        for row, sample in enumerate(self.samples[index] for index in micro_batch["index"]):
            for position, tokens in sample.legal.items():
                bias[row, len(sample.prompt_ids) + position - 1] = -1e4
                bias[row, len(sample.prompt_ids) + position - 1, list(tokens)] = 0
        output.logits = output.logits + bias
        return super().prepare_model_outputs(output, output_args, micro_batch, logits_processor_func)


def gradient(engine, loss, rows, max_tokens, packed):
    """Return the whole gradient, and how many rows this rank had in each of its passes."""
    mine = rows[engine.rank * len(rows) // RANKS :][: len(rows) // RANKS]
    flags = {"use_dynamic_bsz": True, "max_token_len_per_gpu": max_tokens, "use_remove_padding": packed}
    batch = build_batch(mine, calculate_entropy=True, global_batch_size=len(rows), **flags)
    batch["index"], engine.samples = torch.arange(len(mine)), mine
    batch["old_log_probs"] = batch["rollout_log_probs"]
    passes = []

    def counted_loss(model_output, data, **rest):
        passes.append(len(data))
        return loss(model_output, data, **rest)

    engine.optimizer_zero_grad()
    engine.forward_backward_batch(batch, counted_loss)
    weights = (weight for weight in engine.module.parameters() if weight.requires_grad)
    return torch.cat([weight.grad.full_tensor().flatten() for weight in weights]), passes


def run(config, samples, max_tokens):
    model, actor = map(omega_conf_to_dataclass, (config.model, config.actor))
    actor.engine.use_remove_padding = model.use_remove_padding
    engine = PolicyEngine(model, actor.engine, actor.optim, actor.checkpoint)
    engine.initialize()
    for name, weight in engine.module.named_parameters():
        if "lora_B" in name:
            weight.data.to_local().normal_(std=0.05)
    loss = functools.partial(ppo_loss, actor)
    with engine.train_mode():
        rows = balanced_by_prefix(samples, RANKS)
        ours, passes = gradient(engine, loss, rows, max_tokens, model.use_remove_padding)
        with stock_engine(engine, AmongLegalMoves):
            verls, _ = gradient(engine, loss, balanced(samples, RANKS, 1), 1024, packed=False)
    real_rows = [
        sum(map(bool, (row.tokens for row in half))) for half in (rows[: len(rows) // 2], rows[len(rows) // 2 :])
    ]
    return {"ours": ours, "verl": verls, "passes": passes, "real_rows": real_rows}


def main(rank, home):
    torch.distributed.init_process_group("gloo", f"file://{home / 'store'}", rank=rank, world_size=RANKS)
    CHUNK_LOGITS["cpu"] = 1500
    for case in sorted(home.glob("*/case.pt")):
        result = run(**torch.load(case, weights_only=False))
        if rank == 0:
            torch.save(result, case.with_name("result.pt"))


if __name__ == "__main__":
    # A fork spares the second rank verl's imports.
    torch.multiprocessing.start_processes(main, (Path(sys.argv[1]),), RANKS, start_method="fork")
