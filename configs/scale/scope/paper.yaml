# @package _global_
# data.train_files must name the corpus.
arena:
  recipe:
    pool: {keep: first}

data:
  train_batch_size: 64
  max_prompt_length: 8192
  max_response_length: 8192

actor_rollout_ref:
  model:
    path: Qwen/Qwen3-8B
  actor:
    optim:
      lr: 1.0e-5

trainer:
  test_freq: 20
