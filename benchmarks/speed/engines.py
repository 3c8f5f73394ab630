"""Print the tokens a second of one engine that serves two adapters: `embedded` or `vllm` in fp32, or `bf16`.

The last is the embedded sampler too. All run in vLLM's environment, so that they have the same torch.
"""

import asyncio
import os
import random
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from peft import LoraConfig, get_peft_model, get_peft_model_state_dict
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.speed import work
from verl_arena.models.settings import ModelSettings
from verl_arena.policies.adapters import Adapter
from verl_arena.text.chat import Chat
from verl_arena.types.sampling import Sampling
from verl_arena.utils.threads import in_passing_thread

Request = tuple[str, list[int], int]
"""A policy, a prompt and a token limit."""
Engine = Callable[[list[Request], int], int]
"""Answers the requests from a first seed on, and returns how many tokens that took."""


def embedded(adapters: dict[str, Path], dtype: str = "float32") -> Engine:
    from verl_arena.samplers.embedded import EmbeddedSampler

    sampler = EmbeddedSampler(ModelSettings(work.MODEL), dtype=dtype)
    for name, folder in adapters.items():
        sampler.load_adapter(name, Adapter.load(folder))

    async def answer(requests: list[Request], seed: int) -> int:
        calls = [
            sampler.generate(policy, prompt, Sampling(limit, work.TEMPERATURE), seed + index)
            for index, (policy, prompt, limit) in enumerate(requests)
        ]
        return sum(len(done.ids) for done in await asyncio.gather(*calls))

    return lambda requests, seed: asyncio.run(answer(requests, seed))


def vllm(adapters: dict[str, Path]) -> Engine:
    # By default vLLM keeps a core back for its scheduler, which on two cores is half of them.
    os.environ |= {"VLLM_CPU_OMP_THREADS_BIND": "nobind", "OMP_NUM_THREADS": str(len(os.sched_getaffinity(0)))}
    from vllm import LLM, SamplingParams
    from vllm.lora.request import LoRARequest

    # As `hardware=cpu` sets it up.
    llm = LLM(
        work.MODEL,
        dtype="float32",
        enforce_eager=True,
        enable_lora=True,
        max_loras=len(adapters) + 1,
        max_lora_rank=work.RANK,
        max_model_len=512,
        max_num_seqs=64,
        kv_cache_memory_bytes=2**30,
        gpu_memory_utilization=0.2,
    )
    loras = {name: LoRARequest(name, number, str(adapters[name])) for number, name in enumerate(adapters, 1)}

    def answer(requests: list[Request], seed: int) -> int:
        llm.reset_prefix_cache()
        params = [
            SamplingParams(max_tokens=limit, temperature=work.TEMPERATURE, seed=seed + i, logprobs=0, detokenize=False)
            for i, (_, _, limit) in enumerate(requests)
        ]
        prompts = [{"prompt_token_ids": prompt} for _, prompt, _ in requests]
        done = llm.generate(prompts, params, lora_request=[loras[name] for name, _, _ in requests], use_tqdm=False)
        return sum(len(result.outputs[0].token_ids) for result in done)

    return answer


ENGINES: dict[str, Callable[[dict[str, Path]], Engine]] = {
    "embedded": embedded,
    "bf16": lambda adapters: embedded(adapters, "bfloat16"),
    "vllm": vllm,
}


def _save_adapters(folder: Path) -> dict[str, Path]:
    lora = LoraConfig(r=work.RANK, lora_alpha=2 * work.RANK, target_modules="all-linear")
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(work.MODEL), lora)
    model.save_pretrained(folder / "shape")
    shape = Adapter(Adapter.load(folder / "shape").config, get_peft_model_state_dict(model))
    for seed, name in enumerate("ab"):
        shape.fresh(seed, init_std=1e-3).save(folder / name)
    return {name: folder / name for name in "ab"}


def main(name: str) -> None:
    chat = Chat(AutoTokenizer.from_pretrained(work.MODEL))
    rng = random.Random(0)
    requests = [
        ("ab"[index % 2], chat.encode([{"role": "user", "content": text}]), rng.randint(8, 96))
        for index, text in enumerate(work.PROBLEMS)
        for _ in range(work.SAMPLES)
    ]
    with tempfile.TemporaryDirectory() as folder:
        engine = ENGINES[name](in_passing_thread(lambda: _save_adapters(Path(folder))))
        engine([(policy, prompt, 4) for policy, prompt, _ in requests], 0)
        rates = []
        for repeat in range(work.REPEATS):
            started = time.perf_counter()
            rates.append(engine(requests, 100 * repeat) / (time.perf_counter() - started))
    print(f"\n{work.RESULT}{median(rates)}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
