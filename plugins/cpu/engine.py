"""verl's FSDP engine on the CPU. It passes once over shared prefixes, and makes no logits for prompts."""

from collections.abc import Callable
from typing import Any

import torch
from tensordict import TensorDict
from verl.utils import tensordict_utils as tu
from verl.utils.torch_functional import entropy_from_logits
from verl.workers.engine import EngineRegistry
from verl.workers.engine.utils import postprocess_batch_func

from verl_arena.models.attention import PACKABLE
from verl_arena.plugins.cpu.linear import onednn_is_faster, use_onednn
from verl_arena.plugins.cpu.prefix_tree import PrefixTree, passes
from verl_arena.plugins.jagged import jagged, rows_of
from verl_arena.plugins.moves import Constraints, MovesEngine
from verl_arena.plugins.names import SHARE_PREFIXES

_TOKEN_COLUMNS = ("prompts", "responses", "input_ids", "position_ids")


@EngineRegistry.register(model_type="language_model", backend="fsdp2", device="cpu", vendor="cpu")
class CpuEngine(MovesEngine):
    shares_prefixes = True

    def forward_backward_batch(
        self, data: TensorDict, loss_function: Callable[..., Any], forward_only: bool = False
    ) -> Any:
        if not self._as_trees(data):
            return super().forward_backward_batch(data, loss_function, forward_only)
        tokens_by_row = {name: rows_of(data[name]) for name in _TOKEN_COLUMNS}
        runs = passes(tokens_by_row["input_ids"], data["max_token_len_per_gpu"])
        group = self.get_data_parallel_group()
        tokens = data["loss_mask"].sum()
        count = torch.tensor(len(runs))
        torch.distributed.all_reduce(tokens, group=group)
        # FSDP needs the same number of passes on every rank.
        torch.distributed.all_reduce(count, op=torch.distributed.ReduceOp.MAX, group=group)
        while len(runs) < count:
            runs.append([max(runs, key=len).pop()])
        tu.assign_non_tensor(data, batch_num_tokens=tokens.item(), dp_size=self.get_data_parallel_size())
        outputs = []
        for run in runs:
            last = run is runs[-1]
            micro_batch = tu.index_select_tensor_dict(data.exclude(*_TOKEN_COLUMNS), run)
            micro_batch.update({name: jagged([rows[row] for row in run]) for name, rows in tokens_by_row.items()})
            with torch.no_grad() if forward_only else self._gradient_sync_context(is_last_micro_batch=last):
                loss, output = self.forward_step(micro_batch, loss_function, forward_only)
                if not forward_only:
                    loss.backward()
                    del output["model_output"]
            outputs.append(output)
        return postprocess_batch_func(outputs, runs, data)

    def prepare_model_inputs(self, micro_batch: TensorDict) -> tuple[dict[str, Any], dict[str, Any]]:
        if not self._as_trees(micro_batch):
            return super().prepare_model_inputs(micro_batch)
        tree = PrefixTree.of(rows_of(micro_batch["input_ids"]))
        lengths = micro_batch["responses"].offsets().diff().tolist()
        # The node before each response token predicts it.
        nodes = [node for path, length in zip(tree.paths, lengths, strict=True) for node in path[-length - 1 : -1]]
        inputs = {
            "input_ids": torch.tensor([tree.ids]),
            "position_ids": torch.tensor([tree.positions]),
            "attention_mask": tree.attention_mask()[None, None],
            "logits_to_keep": torch.tensor(nodes),
        }
        return inputs, {}

    def prepare_model_outputs(
        self, output: Any, output_args: dict[str, Any], micro_batch: TensorDict, logits_processor_func: Any
    ) -> dict[str, torch.Tensor]:
        if not self._as_trees(micro_batch):
            return super().prepare_model_outputs(output, output_args, micro_batch, logits_processor_func)
        responses = micro_batch["responses"]
        offsets = micro_batch["input_ids"].offsets()
        lengths = responses.offsets().diff()
        temperatures = torch.as_tensor(micro_batch["temperature"]).expand(len(lengths)).repeat_interleave(lengths)
        logits = output.logits[0] / temperatures[:, None]
        columns = {"log_probs": -torch.nn.functional.cross_entropy(logits, responses.values(), reduction="none")}
        if tu.get_non_tensor_data(micro_batch, "calculate_entropy", False):
            columns["entropy"] = entropy_from_logits(logits)
        # verl expects a value for every token of every row, and reads those before the responses' tokens.
        places = torch.arange(len(logits)) + (offsets[1:] - responses.offsets()[1:] - 1).repeat_interleave(lengths)
        zeros = torch.zeros(int(offsets[-1]))
        outputs = {
            name: torch.nested.nested_tensor_from_jagged(zeros.index_copy(0, places, values.float()), offsets)
            for name, values in columns.items()
        }
        if constraints := Constraints.of(micro_batch):
            positions = responses.offsets()[constraints.rows] + constraints.in_response
            return constraints.renormalise(outputs, constraints.legal_logits(output.logits[0], positions), micro_batch)
        return outputs

    def _build_module(self) -> torch.nn.Module:
        module = super()._build_module()
        if onednn_is_faster():
            use_onednn(module)
        return module

    def _as_trees(self, data: TensorDict) -> bool:
        """A tree needs attention that follows a given mask and positions, in every layer."""
        config = self.module.config
        layers = set(getattr(config, "layer_types", None) or ())
        full = layers == {"full_attention"} if layers else not getattr(config, "sliding_window", None)
        flags = (tu.get_non_tensor_data(data, name, False) for name in (SHARE_PREFIXES, "use_dynamic_bsz"))
        plain = config._attn_implementation == "sdpa" and not self.model_config.use_fused_kernels
        return self.shares_prefixes and all(flags) and full and plain and config.model_type in PACKABLE
