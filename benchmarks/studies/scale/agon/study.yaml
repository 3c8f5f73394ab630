# @package _global_
arena:
  prompts:
    task: search
    solve: "{problem}"
    solve_examples: []
    challenge: "{problem}|{summary}"
    challenge_examples: []

data:
  train_batch_size: 8
  max_response_length: 9  # three tries

actor_rollout_ref:
  rollout:
    temperature: 1.0
    top_p: 1.0
