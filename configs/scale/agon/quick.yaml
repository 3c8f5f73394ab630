# @package _global_
defaults: [demo, _self_]

arena:
  prompts:
    solve_examples:
      - ["Tom has 3 hats and buys 4. How many now?", "3 + 4 = 7\n#### 7"]
    challenge_examples:
      - ["Draft: 3 + 4 = [hidden]\nTom has 3 hats and buys 4. How many now?", "3 + 4 = 7\n#### 7"]

actor_rollout_ref:
  rollout:
    temperature: 0.8
    top_p: 1.0
