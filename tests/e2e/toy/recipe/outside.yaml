# @package _global_
defaults: [/arena/base]
arena:
  workflow: {command: [python, ../../programs/on_openai.py], max_parallel: 3}
  roles:
    solver: {policy: a, match: You solve}
    checker: {policy: b, match: You check}
  data: {held_out: 1}
  reward: {range: [-1, 1]}
reward:
  custom_reward_function: {path: toy.py, name: coin}
data: {train_batch_size: 1, max_prompt_length: 900, max_response_length: 100}
actor_rollout_ref:
  actor: {optim: {lr: 1.0e-3}}
  rollout: {n: 8, temperature: 0.6, top_p: 1}
trainer: {val_before_train: false, test_freq: -1, save_freq: 1}
