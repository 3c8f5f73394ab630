# @package _global_
arena:
  prompts:
    task: hops
    mark: .  # with !, the challenger sets one depth only
  recipe:
    path: tasks/hops.py
    name: Hops
    questions: ${data.val_files}
    shuffle: false
    corpus: build/studies/hops/corpus.jsonl
    criteria: [1, 1]
    held_out: 0
    challenger: {steps: 2, attempts: 4, held_to_searches: false}
    pool: {size: 12, candidates: 1, rounds: 6, keep: first}
    solver: {steps: 3, batch: 12}
    retrieval: {top_k: 1}
    prompts:
      short_answer: "{task}"
      entities: "E{task}"
      grounded: "G{passage}|{task}"
      rubric: "R{task}|{passage}\n{retrieved}"
      criterion: "C{answer}|{criterion}"
  roles:
    challenger: {prompt: "{passage}${arena.prompts.mark}", tool_prompt: "", max_calls: 3}
    solver: {prompt: "{input}", tool_prompt: "", max_calls: 5}

data:
  train_batch_size: 8
  max_response_length: 64

reward:
  custom_reward_function: {path: null}

actor_rollout_ref:
  rollout:
    n: 4

trainer:
  total_training_steps: null
