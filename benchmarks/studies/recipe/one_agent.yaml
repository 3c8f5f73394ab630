# @package _global_
# One agent with a calculator, on SVAMP.
defaults: [/arena/base, _self_]

arena:
  prompts: {task: svamp}
  workflow: {path: tasks/calculator.py, name: alone}
  roles:
    solver: {policy: a}

data:
  train_batch_size: 8
  max_prompt_length: 512
  max_response_length: 48

reward:
  custom_reward_function: {path: tasks/calculator.py}

actor_rollout_ref:
  model: {path: ibm-granite/granite-4.0-350m}
  rollout:
    n: 6
    max_num_seqs: 64
    val_kwargs: {do_sample: false}
