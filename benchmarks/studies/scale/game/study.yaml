# @package _global_
arena:
  prompts:
    task: kuhn

data:
  train_files: build/studies/kuhn/train.jsonl
  train_max_samples: 64
  val_max_samples: 50

reward:
  custom_reward_function: {path: null}

# At 1, the tiny model's frozen output layer cannot give a move more than 82%.
actor_rollout_ref:
  rollout:
    temperature: 0.25
    val_kwargs: {temperature: 0.25}
