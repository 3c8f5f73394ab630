# @package _global_
# What every game starts from. These keys are described in docs/games.md.
defaults:
  - /arena/base
  - _self_
  - /scale/game: ${scale}

arena:
  game:
    baseline: role
    pull: 0.05
    forfeit: [-1, 1]
    overlong: null
    players: {}
    rivals: [base]
  league:
    every: 10
    opponents: {self: 1, snapshots: 0, base: 0, random: 0}
    draw: uniform
    loaded: 4

data:
  train_files: null

actor_rollout_ref:
  actor:
    optim:
      betas: [0.0, 0.99]  # momentum answers the opponent of ten steps ago, and so feeds cycles
  rollout:
    temperature: 1.0
    top_p: 1.0
    # A mixed strategy is lost in greedy answers.
    val_kwargs: {do_sample: true, temperature: 1.0, top_p: 1.0}
