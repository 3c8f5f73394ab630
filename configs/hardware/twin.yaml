# @package _global_
# hardware=gpu on a CPU, for tests. This file holds every setting in which the two differ.
defaults: [gpu, _self_]

trainer:
  device: cpu  # so gloo for NCCL, and SDPA for FlashAttention
  n_gpus_per_node: 2

actor_rollout_ref:
  rollout:
    enforce_eager: true  # no CUDA graphs
    enable_sleep_mode: false  # no CUDA allocator to hand memory back to
    engine_kwargs:
      vllm:
        kv_cache_memory_bytes: 1073741824  # no GPU to take a share of
