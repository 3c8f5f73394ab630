# @package _global_
defaults: [/arena/base]
arena:
  recipe: {name: benchmarks.speed.steps.Handed}
  workflow: {name: benchmarks.speed.steps.assigned}
  credit: {name: benchmarks.speed.steps.alternate}
  roles:
    a: {policy: a}
    b: {policy: b}
data: {train_batch_size: 4}
actor_rollout_ref:
  actor:
    optim: {lr: 1.0e-6}
trainer:
  v1:
    trainer_mode: ${arena.trainer:benchmarks.speed.trainer}
