# @package _global_
# A 135M model ignores an instruction about format, but follows an example.
arena:
  prompts:
    system: Solve the problem.
    solve: "{problem}"
    solve_examples:
      - ["Tom has 3 hats and buys 4. How many now?", "3 + 4 = 7\n#### 7"]
    challenge: "Draft: {summary}\n{problem}"
    challenge_examples:
      - ["Draft: 3 + 4 = [hidden]\nTom has 3 hats and buys 4. How many now?", "3 + 4 = 7\n#### 7"]

actor_rollout_ref:
  rollout:
    temperature: 0.8
    top_p: 1.0
