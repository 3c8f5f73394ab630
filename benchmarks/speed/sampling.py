"""The embedded sampler against `model.generate` with peft."""

import asyncio
import random
import time
import timeit
from statistics import median
from typing import Any

import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.speed import work
from verl_arena.models.onednn import padded_linear
from verl_arena.models.settings import ModelSettings
from verl_arena.policies.adapters import Adapter
from verl_arena.samplers.embedded import EmbeddedSampler
from verl_arena.samplers.embedded.packed import PackedLinear
from verl_arena.text.chat import Chat
from verl_arena.types.sampling import Sampling
from verl_arena.utils.threads import in_passing_thread


def tokens_a_second() -> tuple[float, float, float]:
    """Ours, transformers', and the arithmetic a second that ours does in the base's linear layers.

    Each answer ends at its end token or at its own limit, drawn from 8 to 96.
    """
    tokenizer = AutoTokenizer.from_pretrained(work.MODEL, padding_side="left")
    prompts = [Chat(tokenizer).encode([{"role": "user", "content": text}]) for text in work.PROBLEMS]
    prompts = [prompt for prompt in prompts for _ in range(work.SAMPLES)]
    limits = random.Random(0).choices(range(8, 97), k=len(prompts))
    lora = LoraConfig(r=work.RANK, lora_alpha=2 * work.RANK, target_modules="all-linear")
    base = in_passing_thread(lambda: AutoModelForCausalLM.from_pretrained(work.MODEL, dtype=torch.float32))
    model = in_passing_thread(lambda: get_peft_model(base, lora).eval())
    sampler = EmbeddedSampler(ModelSettings(work.MODEL))
    sampler.load_adapter("a", Adapter(lora.to_dict(), get_peft_model_state_dict(model)))

    layers = [layer for layer in sampler.model.model.modules() if isinstance(layer, PackedLinear | torch.nn.Linear)]
    inner = sum(layer.weight.numel() for layer in layers)
    head = sampler.model.lm_head.weight.numel()
    operations: list[int] = []

    def count(module: Any, args: Any, kwargs: Any, output: Any) -> None:
        operations.append(2 * (inner * kwargs["input_ids"].numel() + head * output.logits[..., 0].numel()))

    sampler.model.register_forward_hook(count, with_kwargs=True)
    tokens: list[int] = []

    async def ours() -> int:
        samplings = [Sampling(limit, work.TEMPERATURE) for limit in limits]
        answers = await asyncio.gather(*(sampler.generate("a", p, samplings[n], n) for n, p in enumerate(prompts)))
        tokens.append(sum(len(answer.ids) for answer in answers))
        return tokens[-1]

    def theirs() -> int:
        batch = tokenizer.pad({"input_ids": prompts}, return_tensors="pt")
        width = batch["input_ids"].shape[1]

        def at_limit(ids: torch.Tensor, *unused: Any, **more: Any) -> torch.Tensor:
            return ids.shape[1] - width >= torch.tensor(limits)

        options = {"do_sample": True, "temperature": work.TEMPERATURE, "top_k": 0, "max_new_tokens": max(limits)}
        rows = model.generate(**batch, **options, stopping_criteria=[at_limit])[:, width:].tolist()
        ends = ([*row, tokenizer.eos_token_id].index(tokenizer.eos_token_id) + 1 for row in rows)
        return sum(map(min, ends, limits))

    def rate(generate: Any) -> float:
        started = time.perf_counter()
        # Neither side may leave OpenMP workers behind that slow the other.
        return in_passing_thread(generate) / (time.perf_counter() - started)

    rates = [(rate(lambda: asyncio.run(ours())), rate(theirs)) for _ in range(work.REPEATS)]
    our_rate = median(pair[0] for pair in rates)
    return our_rate, median(pair[1] for pair in rates), our_rate * sum(operations) / sum(tokens)


def matmul_peak(size: int = 2048) -> float:
    """Operations a second in fp32: the best of ten products of two square matrices, by torch's kernel or oneDNN's."""

    def best() -> float:
        rows, layer = torch.randn(size, size), torch.nn.Linear(size, size, bias=False)
        kernels = [lambda: rows @ layer.weight.T]
        if torch.backends.mkldnn.is_available():
            kernels.append(lambda: padded_linear(rows, layer.weight, None, multiple=1))
        with torch.no_grad():
            return min(seconds for kernel in kernels for seconds in timeit.repeat(kernel, number=1, repeat=10))

    return 2 * size**3 / in_passing_thread(best)
