# @package _global_
# A small model on short problems, from which it learns within minutes on a laptop.
defaults: [demo, _self_]

data:
  train_files: preset:differences/train
  train_batch_size: 8
  val_max_samples: 50
  max_response_length: 24

actor_rollout_ref:
  actor:
    optim:
      lr: 1.5e-4
  rollout:
    n: 4

trainer:
  total_training_steps: 6
  max_actor_ckpt_to_keep: 3
