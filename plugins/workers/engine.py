"""verl's FSDP engine on any device. It passes once over shared prefixes, and makes logits only where there is loss."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from verl.utils import tensordict_utils as tu
from verl.utils.device import get_device_id, get_device_name
from verl.workers.engine import EngineRegistry
from verl.workers.engine.fsdp import FSDPEngineWithLMHead
from verl.workers.engine.utils import detach_tree, postprocess_batch_func

from verl_arena.models.attention import PACKED
from verl_arena.models.head import Squash, score
from verl_arena.models.prefix_tree import PrefixTree, passes
from verl_arena.plugins.cpu.linear import onednn_is_faster, use_onednn
from verl_arena.plugins.jagged import rows_of, select_rows
from verl_arena.plugins.names import KL_TO_UNIFORM, LEGAL
from verl_arena.plugins.targets import LossTokens

Loss = Callable[..., tuple[torch.Tensor, dict[str, Any]]]


# verl prefers an engine that names the vendor. Only our own workers import this, so a plain verl run keeps verl's.
@EngineRegistry.register(model_type="language_model", backend="fsdp2", device="cuda", vendor=["nvidia", "amd"])
@EngineRegistry.register(model_type="language_model", backend="fsdp2", device="cpu", vendor="cpu")
class PolicyEngine(FSDPEngineWithLMHead):
    """On an attention that is not ours, rows keep verl's layout. Sequence parallelism takes verl's whole pass."""

    def forward_backward_batch(self, data: TensorDict, loss_function: Loss | None, forward_only: bool = False) -> Any:
        if not (self._shares_prefixes and tu.get_non_tensor_data(data, "use_dynamic_bsz", True)):
            return super().forward_backward_batch(data, loss_function, forward_only)
        tokens = self._over_ranks(int(data["loss_mask"].sum()), torch.distributed.ReduceOp.SUM)
        tu.assign_non_tensor(data, batch_num_tokens=tokens, dp_size=self.get_data_parallel_size())
        runs = passes(_predicting(data), data["max_token_len_per_gpu"])
        # FSDP needs the same number of passes on every rank, and all ranks have the same number of rows.
        for _ in range(self._over_ranks(len(runs), torch.distributed.ReduceOp.MAX) - len(runs)):
            longest = max(runs, key=len)
            runs.append(longest[len(longest) // 2 :])
            del longest[len(longest) // 2 :]

        outputs = []
        for run in runs:
            last = run is runs[-1]
            with torch.no_grad() if forward_only else self._gradient_sync_context(is_last_micro_batch=last):
                loss, output = self.forward_step(select_rows(data, run), loss_function, forward_only)
                if not forward_only:
                    (self.scaler.scale(loss) if self.scaler else loss).backward()
                    del output["model_output"]
            outputs.append(output)
        return postprocess_batch_func(outputs, runs, data)

    def forward_step(self, micro_batch: TensorDict, loss_function: Loss | None, forward_only: bool) -> Any:
        if self.use_ulysses_sp:
            return super().forward_step(micro_batch, loss_function, forward_only)
        # The layout is worked out on the host, so that no layer waits for the device.
        device = get_device_id()
        tokens = LossTokens.of(micro_batch)
        inputs, positions = self._lay_out(micro_batch, tokens, device)
        micro_batch = micro_batch.to(device)
        with_entropy = tu.get_non_tensor_data(micro_batch, "calculate_entropy", False)

        with self._autocast():
            scores = score(self.module, inputs, tokens.at(positions, device), self._squash, with_entropy)
            columns = {"log_probs": scores.log_probs}
            if with_entropy:
                columns["entropy"] = scores.entropy
            if LEGAL in micro_batch.keys() and not forward_only:  # noqa: SIM118 - a TensorDict iterates over rows
                columns[KL_TO_UNIFORM] = scores.kl_to_uniform * tokens.copies.to(device)
            flat = tokens.flat.to(device)
            outputs = {name: _spread(values, flat, micro_batch["input_ids"]) for name, values in columns.items()}
            loss, metrics = torch.ones(()), dict[str, Any]()
            if loss_function:
                loss, metrics = loss_function(
                    model_output=outputs, data=micro_batch, dp_group=self.get_data_parallel_group()
                )
        return loss, {"model_output": detach_tree(outputs), "loss": loss.item(), "metrics": metrics}

    def _lay_out(self, batch: TensorDict, tokens: LossTokens, device: Any) -> tuple[dict[str, Any], torch.Tensor]:
        """Return the model's inputs, and the position in them that predicts each token."""
        if self._shares_prefixes:
            tree = PrefixTree.of(_predicting(batch))
            nodes = torch.from_numpy(np.concatenate(tree.paths))
            return tree.model_inputs(device), nodes[tokens.flat - tokens.rows]
        inputs, _ = self.prepare_model_inputs(batch.to(device))
        rows, width = inputs["input_ids"].shape
        return inputs, tokens.flat if rows == 1 else tokens.rows * width + tokens.columns

    def _build_module(self) -> torch.nn.Module:
        module = super()._build_module()
        if get_device_name() == "cpu" and onednn_is_faster():
            use_onednn(module)
        return module

    @property
    def _shares_prefixes(self) -> bool:
        return self.module.config._attn_implementation in PACKED

    @functools.cached_property
    def _squash(self) -> Squash | None:
        """This takes a pass, which every rank makes just before its first."""
        return Squash.of(self.module, get_device_id())

    def _autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(get_device_name(), self._autocast_dtype, enabled=self._autocast_dtype != torch.float32)

    def _over_ranks(self, number: int, operation: Any) -> int:
        tensor = torch.tensor(number, device=get_device_id())
        torch.distributed.all_reduce(tensor, operation, self.get_data_parallel_group())
        return int(tensor)


def _predicting(batch: TensorDict) -> list[np.ndarray]:
    """Return each row without its last token, which predicts nothing."""
    return [row[:-1] for row in rows_of(batch["input_ids"])]


def _spread(values: torch.Tensor, flat: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    """verl expects a value for every token of every row. Those without loss get 0."""
    column = values.new_zeros(len(ids.values())).index_copy(0, flat, values)
    return torch.nested.nested_tensor_from_jagged(column, ids.offsets())
