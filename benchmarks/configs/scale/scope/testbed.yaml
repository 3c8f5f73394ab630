# @package _global_
# The corpus and the model that `python -m benchmarks.facts` builds. The filters are the paper's.
data:
  train_files: build/testbed/facts.jsonl
  val_files: null
  train_batch_size: 4
  max_response_length: 128

actor_rollout_ref:
  model:
    path: build/testbed/models/scope
  rollout:
    n: 4

arena:
  recipe:
    iterations: 1
    challenger: {steps: 2, attempts: 4}
    solver: {steps: 2, batch: 4}
    retrieval: {top_k: 1}
    prompts:
      searches_left: ""
      last_search: ""
      entities: "E{task}"
      grounded: "G{passage}|{task}"
      rubric: "R{passage}|{task}"
      criterion: "{answer}|{criterion}"
  roles:
    challenger: {prompt: "{passage}", tool_prompt: ""}
    solver: {prompt: "{input}", tool_prompt: ""}
