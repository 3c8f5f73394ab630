# @package _global_
defaults:
  - /arena/base
  - _self_
  - /scale/scope: ${scale}

arena:
  files:
    inputs: [arena.recipe.corpus, arena.recipe.retrieval.dense]
    outputs: [arena.recipe.index]
    step_folders: [pools]
  recipe:
    name: verl_arena.recipes.scope.Scope
    corpus: ${data.train_files}
    index: ${trainer.default_local_dir}/index
    iterations: 3
    gates: true
    criteria: [3, 5]
    held_out: 64
    challenger:
      steps: 20
      batch: ${data.train_batch_size}
      attempts: 8
      target: 0.5
      passage_tokens: 256
      held_to_searches: true
    pool: {size: null, candidates: 4, attempts: 4, band: [0.2, 0.8], rounds: 20, keep: nearest}
    solver:
      steps: 20
      batch: 256
      length: {full: 1024, floor_at: 2048, floor: 0.05, limit: 4096}
    retrieval: {url: null, dense: null, timeout: 30, top_k: 3}
    prompts:
      task_types:
        - a question that needs a long answer
        - a request for a summary
        - a request for a plan
        - a request for a piece of writing
      short_answer: "{task}\n\nAnswer with a short phrase only."
      entities: |-
        Task: {task}

        Could someone with no other context tell which people, places, works or events this task is about? Say Yes or No.
      grounded: |-
        Passage: {passage}

        Task: {task}

        Is the task about the passage's subject, and does the passage help to do it? Say Yes or No.
      rubric: |-
        Passage: {passage}

        Further sources: {retrieved}

        Task: {task}

        List 3 to 5 things that a good answer to the task must say, going by these sources. Make each a single
        requirement that can be checked without the sources. Write one a line, starting with "- ", and nothing else.
      criterion: |-
        Task: {task}

        Answer: {answer}

        Requirement: {criterion}

        Does the answer meet the requirement? Say Yes or No.
  reward: {name: qa}
  console: [scope/in_band, scope/difficulty, scope/rubric, scope/source_retrieved]
  roles:
    challenger:
      policy: challenger
      max_calls: 3
      max_result_tokens: 500
      prompt: |-
        Passage: {passage}

        Set a task about this passage's subject: {kind}. Whoever does it can search the same documents, but will not
        see the passage, so name what you mean. It should take some research, and still be possible.

        First learn more with {searches} search(es). Before each search, and before the task, reason between <think> and
        </think>. End with the task alone between <task> and </task>.
      stop: [</task>]
    solver:
      policy: solver
      max_calls: 4
      max_result_tokens: 500
      prompt: |-
        {input}

        Search for what you need. Before each search, and before your answer, reason between <think> and </think>. End
        with your whole answer between <answer> and </answer>.
      stop: [</answer>]
    gate: {judge: true, endpoint: null}
    rubric_writer: {judge: true, endpoint: null}
    grader: {judge: true, endpoint: null}
    examiner: null  # {judge: true, endpoint: ...} writes and grades the rubrics in validation

actor_rollout_ref:
  actor:
    use_kl_loss: true
    kl_loss_coef: 1.0e-3
  rollout:
    temperature: 1.0

trainer:
  total_training_steps: null  # all iterations
