# @package _global_
arena:
  prompts:
    task: hops
    mark: .  # with !, the challenger sets all kinds of question equally often
  recipe:
    path: tasks/hops.py
    name: Hops
    questions: ${data.val_files}
    shuffle: false
    corpus: build/studies/hops/corpus.jsonl
    iterations: 6
    criteria: [1, 1]
    held_out: 0
    challenger: {steps: 3, attempts: 4}
    pool: {size: 12, candidates: 1, rounds: 6, keep: first}
    solver: {steps: 3, batch: 12}
    retrieval: {top_k: 1}
    prompts:
      short_answer: "{task}"
      entities: "E{task}"
      grounded: "G{task}{passage}"
      rubric: "R{task}\n{retrieved}"
      criterion: "C{answer}|{criterion}"
      searches_left: "+{count}"
      last_search: "+0"
  roles:
    challenger: {prompt: "{passage}{searches}${arena.prompts.mark}", tool_prompt: "", max_calls: 3}
    solver: {prompt: "{input}", tool_prompt: "", max_calls: 4}

data:
  train_batch_size: 8
  max_response_length: 64

reward:
  custom_reward_function: {path: null}

actor_rollout_ref:
  model:
    lora_rank: 0  # a kind's two endings have nearly one output vector, which an adapter cannot split
  rollout:
    n: 4

trainer:
  total_training_steps: null
