# @package _global_
# As the authors train: all weights of the challenger and of the solver, with the frozen model as the judge.
defaults: [paper, _self_]

actor_rollout_ref:
  actor:
    optim:
      lr: 1.0e-6
