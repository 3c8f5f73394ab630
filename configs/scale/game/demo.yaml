# @package _global_
data:
  train_batch_size: 4
  val_max_samples: 100

actor_rollout_ref:
  actor:
    optim:
      lr: 1.0e-4
  rollout:
    n: 16
    max_num_seqs: 1024

trainer:
  total_training_steps: 20
  test_freq: 10
  save_freq: 10
