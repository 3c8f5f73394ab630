# @package _global_
defaults: [graded, _self_]
arena:
  workflow: {path: null, name: null}
  recipe: {path: graded.py, name: Retry}
  credit: {name: leave_one_out}
reward:
  custom_reward_function: {name: rarely}
trainer: {total_training_steps: 3, test_freq: 3}
