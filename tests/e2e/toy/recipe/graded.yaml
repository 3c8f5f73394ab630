# @package _global_
defaults: [/arena/base, _self_]
arena:
  workflow: {path: graded.py, name: once}
  roles:
    solver: {policy: a}
reward:
  custom_reward_function: {path: graded.py, name: letters}
data: {train_batch_size: 4, max_response_length: 6}
actor_rollout_ref:
  actor: {optim: {lr: 2.0e-2}}
  rollout: {n: 8, val_kwargs: {do_sample: true, temperature: 1.0, n: 2}}
trainer: {total_training_steps: 12, test_freq: 6, val_before_train: true}
