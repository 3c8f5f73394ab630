# @package _global_
# Sizes for a GPU. They are no paper's.
actor_rollout_ref:
  rollout:
    n: 16

trainer:
  total_training_steps: 200
  test_freq: 10
  save_freq: 10
