# @package _global_
# The same trainer over gloo, in fp32. trainer.n_gpus_per_node is the number of FSDP ranks.
actor_rollout_ref:
  model:
    use_remove_padding: true
    enable_gradient_checkpointing: false
    override_config:
      attn_implementation: sdpa
  actor:
    ppo_max_token_len_per_gpu: ${arena.pass_tokens:1024,${data.max_prompt_length},${data.max_response_length}}
    fsdp_config:
      use_torch_compile: false
      mixed_precision:
        param_dtype: fp32
  rollout:
    name: embedded
    dtype: float32
    max_num_seqs: 64
    agent:
      num_workers: 1
    # For name=vllm, on vLLM's CPU backend.
    enforce_eager: true
    enable_sleep_mode: false
    engine_kwargs:
      vllm:
        kv_cache_memory_bytes: 1073741824

critic:
  model:
    override_config:
      attn_implementation: sdpa
  fsdp:
    use_torch_compile: false
    mixed_precision:
      param_dtype: fp32

trainer:
  device: cpu
  n_gpus_per_node: 1

ray_kwargs:
  ray_init:
    include_dashboard: false
