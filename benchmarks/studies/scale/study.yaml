# @package _global_
# A taught tiny model on a generated task, both from `python -m benchmarks.studies TASK`.
arena:
  prompts:
    task: ???
    system: null
    digits: ["0", "1", "2", "3", "4", "5", "6", "7", "8", "9"]  # as stop strings, they spare the end token

data:
  train_files: build/studies/${arena.prompts.task}/train.jsonl
  val_files: build/studies/${arena.prompts.task}/test.jsonl
  max_prompt_length: 64
  max_response_length: 4

reward:
  custom_reward_function:
    path: tasks/${arena.prompts.task}.py
    name: compute_score

actor_rollout_ref:
  model:
    path: build/studies/${arena.prompts.task}/model
  actor:
    optim:
      lr: 3.0e-3
  rollout:
    max_num_seqs: 1024
    temperature: 1.0
    top_p: 1.0
    # The model was taught its mistakes as odds, which greedy answers would hide.
    val_kwargs: {do_sample: true, temperature: 1.0, top_p: 1.0}

trainer:
  total_training_steps: 200  # the budget in tokens ends a run first
  test_freq: 200
  save_freq: 200
