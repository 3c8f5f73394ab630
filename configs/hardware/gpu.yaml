# @package _global_
# FSDP2 in bf16 with packed sequences, and a vLLM server on each GPU.
actor_rollout_ref:
  model:
    use_remove_padding: true
    override_config:
      attn_implementation: null  # chosen from the model's layers and the GPU
  actor:
    ppo_max_token_len_per_gpu: ${arena.pass_tokens:16384,${data.max_prompt_length},${data.max_response_length}}
    entropy_from_logits_with_chunking: true  # for sequence parallelism, which takes verl's own pass
  rollout:
    name: vllm
    dtype: bfloat16
    free_cache_engine: true
    gpu_memory_utilization: null  # these two come from the memory plan
    tensor_model_parallel_size: null

trainer:
  device: cuda
  n_gpus_per_node: ${arena.gpus:}
