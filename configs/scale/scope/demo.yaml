# @package _global_
# A 135M model ignores an instruction about format, but follows an example. It writes poor rubrics, so the band is wide.
data:
  train_files: preset:facts
  max_prompt_length: 1024
  max_response_length: 192

actor_rollout_ref:
  rollout:
    n: 4
    temperature: 0.7

arena:
  recipe:
    iterations: 1
    criteria: [1, 3]
    held_out: 4
    challenger: {steps: 1, batch: 4, attempts: 2, passage_tokens: 96}
    pool: {candidates: 2, attempts: 2, band: [0, 1], rounds: 6}
    solver: {steps: 2, batch: 2}
    retrieval: {top_k: 1}
    prompts:
      short_answer: "{task}"
      entities: "\"{task}\"\nIs there a name in this question?"
      grounded: "{passage}\nCan the text help with \"{task}\"?"
      rubric: "{passage}\nQuestion: {task}"
      criterion: "{answer}\nIs it true that {criterion}?"
  roles:
    challenger:
      system: Search, then ask a question about the text.
      tool_prompt: ""
      prompt: "{passage}"
      max_calls: 1
      max_result_tokens: 64
      examples:
        - - "Oxcliff\nOxcliff is a port that sells fish."
          - "<search>Oxcliff</search>\n<result>\n[Oxcliff] Oxcliff is a port.\nNo search is left. Now write the task.\n</result>\n<task>What does Oxcliff sell?</task>"
        - - "Ada Pell\nAda Pell wrote a book in 1901."
          - "<search>Ada Pell</search>\n<result>\n[Ada Pell] She wrote a book.\nNo search is left. Now write the task.\n</result>\n<task>When did Ada Pell write a book?</task>"
    solver:
      system: Search, then answer.
      tool_prompt: ""
      prompt: "{input}"
      max_calls: 1
      max_result_tokens: 96
      examples:
        - - What does Oxcliff sell?
          - "<search>Oxcliff</search>\n<result>\n[Oxcliff] Oxcliff is a port that sells fish.\n</result>\n<answer>Oxcliff sells fish.</answer>"
        - - When did Ada Pell write a book?
          - "<search>Ada Pell</search>\n<result>\n[Ada Pell] She wrote a book in 1901.\n</result>\n<answer>She wrote it in 1901.</answer>"
    gate:
      system: Answer the question.
    rubric_writer:
      system: List the facts that answer the question.
      max_tokens: 48
      examples:
        - - "Oxcliff\nOxcliff is a port that sells fish.\nQuestion: What does Oxcliff sell?"
          - "- Oxcliff sells fish.\n- Oxcliff is a port.\n- It is about Oxcliff."
    grader:
      system: Answer the question.
