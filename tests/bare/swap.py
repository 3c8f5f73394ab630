"""Two policies that take turns in one FSDP2 model, in bf16, end where each would have ended alone."""

from types import SimpleNamespace

import torch
import torch.distributed as dist
from peft import LoraConfig, get_peft_model
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from transformers import AutoModelForCausalLM

from tests.adapters import random_adapter
from tests.e2e.runs import relative_difference
from verl_arena.models.attention import PACKED_SDPA
from verl_arena.models.prefix_tree import PrefixTree
from verl_arena.plugins.workers.adapters import AdapterStore
from verl_arena.storage.checkpoint import PolicyState

TOLERANCE = 0.01
"""A GPU's backward pass is not exactly repeatable. Another policy's state is off by about 1."""
STEPS = 3


def build_engine(base, mesh):
    """What the bank reads of verl's engine, sharded as verl shards it."""
    model = AutoModelForCausalLM.from_pretrained(base, attn_implementation=PACKED_SDPA)
    model.gradient_checkpointing_enable({"use_reentrant": False})
    layers = model.model.layers
    model = get_peft_model(model, LoraConfig(r=4, lora_alpha=12, target_modules="all-linear", task_type="CAUSAL_LM"))
    for module in (*layers, model.to(mesh.device_type).train()):
        fully_shard(module, mesh=mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
    return SimpleNamespace(
        module=model,
        optimizer=torch.optim.AdamW(model.parameters(), lr=1e-3),
        engine_config=SimpleNamespace(param_offload=False, optimizer_offload=False, offload_policy=False),
        model_config=SimpleNamespace(path=str(base)),
    )


def train(base, mesh, policies):
    """Each policy's weights and optimizer state afterwards."""
    engine = build_engine(base, mesh)
    bank, states = AdapterStore(engine), {}
    for policy in policies:
        bank.add(policy, PolicyState(random_adapter(base, ord(policy))))
    for step in range(STEPS):
        for policy in policies:
            bank.select(policy)
            generator = torch.Generator().manual_seed(1000 * ord(policy) + 10 * step + dist.get_rank())
            sequences = [torch.randint(256, (length,), generator=generator).numpy() for length in (20, 45)]
            inputs = PrefixTree.of(sequences).model_inputs(mesh.device_type)
            engine.module(**inputs, labels=inputs["input_ids"], use_cache=False).loss.backward()
            engine.optimizer.step()
            engine.optimizer.zero_grad()
            states[policy] = bank.gather(with_optimizer=True)
    return {policy: state.adapter.weights | state.optimizer for policy, state in states.items()}


def on_rank(rank, ranks, base, device):
    if device == "cuda":
        torch.cuda.set_device(rank)
    backend = "nccl" if device == "cuda" else "gloo"
    dist.init_process_group(backend, f"file://{base.parent / 'store'}", rank=rank, world_size=ranks)
    mesh = init_device_mesh(device, (ranks,))
    results = train(base, mesh, "ab"), train(base, mesh, "a") | train(base, mesh, "b")
    if rank == 0:
        torch.save(results, base.parent / "results.pt")
    dist.destroy_process_group()


def check(base, device):
    ranks = min(2, torch.cuda.device_count()) if device == "cuda" else 2
    torch.multiprocessing.spawn(on_rank, (ranks, base, device), ranks)
    in_turn, alone = torch.load(base.parent / "results.pt")
    parts = ("lora_A.weight", "lora_B.weight", "exp_avg", "exp_avg_sq", "step")
    worst = max(relative_difference(alone[policy], in_turn[policy], part) for policy in "ab" for part in parts)
    assert worst < TOLERANCE, worst
    assert relative_difference(in_turn["a"], in_turn["b"], "exp_avg") > 0.5
    return f"on {ranks} ranks, weights and moments differ by {worst:.1e} from training alone"
