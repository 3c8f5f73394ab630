# @package _global_
# TextArena's prompts are long for a CPU.
data:
  train_batch_size: 1
  val_max_samples: 4
  max_prompt_length: 1024
  max_response_length: 24

actor_rollout_ref:
  rollout:
    n: 8

trainer:
  total_training_steps: 2
