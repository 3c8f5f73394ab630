# @package _global_
# Five steps in a row, all on one policy. The score is 1 for the right total.
defaults: [/arena/base, _self_]

arena:
  prompts: {task: sums}
  workflow: {path: tasks/sums.py, name: chain}
  credit: {name: shared}
  roles:
    s1: {policy: a, stop: "${arena.prompts.digits}"}
    s2: ${.s1}
    s3: ${.s1}
    s4: ${.s1}
    s5: ${.s1}

data:
  train_batch_size: 16

reward:
  custom_reward_function: {name: total_right}

actor_rollout_ref:
  rollout:
    n: 4
