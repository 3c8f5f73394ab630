# @package _global_
# Kuhn poker in self-play, with its exploitability measured exactly.
defaults: [/arena/game, _self_]

arena:
  recipe:
    name: verl_arena.recipes.games.Kuhn
  game:
    baseline: state
    pull: 0.1
  roles:
    player0:  # the other seat is a copy of this one
      policy: a
      system: Kuhn poker. King beats Queen beats Jack.

algorithm:
  norm_adv_by_std_in_grpo: false  # a chip is worth the same in every state

data:
  train_batch_size: 16
  max_response_length: 8

actor_rollout_ref:
  actor:
    optim:
      lr: 2.0e-4
      lr_scheduler_type: linear
  rollout:
    n: 32

trainer:
  total_training_steps: 60
  test_freq: 20
