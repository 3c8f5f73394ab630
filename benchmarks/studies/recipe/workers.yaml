# @package _global_
# Six workers side by side, all on one policy. The score is the share of jobs done.
defaults: [/arena/base, _self_]

arena:
  prompts: {task: sums}
  workflow: {path: tasks/sums.py, name: side_by_side, workers_a_job: 1}
  credit: {name: shared}
  roles:
    w1: {policy: a, stop: "${arena.prompts.digits}"}
    w2: ${.w1}
    w3: ${.w1}
    w4: ${.w1}
    w5: ${.w1}
    w6: ${.w1}

data:
  train_batch_size: 16

reward:
  custom_reward_function: {name: jobs_done}

actor_rollout_ref:
  rollout:
    n: 4
