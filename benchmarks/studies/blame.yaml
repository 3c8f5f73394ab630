claim: >-
  In a chain of five steps, blaming the first error beats a shared reward at equal tokens if the judge knows each step's
  correct answer. A plain reward for each step, from the same judge, beats blame.
# Predicted: blame is 25 to 40 points above shared, and the step reward 5 to 18 above blame, as it is with fallible
# knowledge. AT-GRPO is within 6 of the step reward. No judge without outside knowledge is above shared, and the random
# one is below. At five times the tokens, the gap between the step reward and shared is under half as large.
seeds: [1, 2, 3, 4, 5, 6, 7, 8]
tokens: 7000
overrides:
  - hardware=cpu
  - scale=study
  - trainer.val_before_train=false
  - data.train_max_samples=1000
  - actor_rollout_ref.actor.optim.lr=4e-3
arms:
  untrained:
    recipe: chain
    overrides: [actor_rollout_ref.actor.optim.lr=0, arena.token_budget=1]
  shared:
    recipe: chain
  shared, blame's rate:
    recipe: chain
    overrides: [actor_rollout_ref.actor.optim.lr=8e-3]
  step reward:
    recipe: rewarded_chain
    overrides: [actor_rollout_ref.actor.optim.lr=8e-3]
  AT-GRPO:
    recipe: rewarded_chain
    overrides: [arena.branching=turn, actor_rollout_ref.actor.optim.lr=8e-3]
  blame:
    recipe: blamed_chain
    overrides: [actor_rollout_ref.actor.optim.lr=8e-3]
  fallible step reward:
    recipe: rewarded_chain
    overrides: [arena.roles.s1.reward.name=fallible_step]
  fallible step reward, blame's rate:
    recipe: rewarded_chain
    overrides: [arena.roles.s1.reward.name=fallible_step, actor_rollout_ref.actor.optim.lr=8e-3]
  fallible blame:
    recipe: blamed_chain
    overrides: [arena.credit.blame.judge.name=fallible_judge, actor_rollout_ref.actor.optim.lr=8e-3]
  blame by rollouts:
    recipe: chain
    # A problem costs about four times as much, so this gives it about as many steps.
    overrides: ["arena.credit.blame={judge:{rollouts:4}}", data.train_batch_size=4]
  blame by the base:
    recipe: chain
    overrides:
      - "arena.credit.blame={judge:{role:judge}}"
      - +arena.roles.judge.judge=true
      - data.max_prompt_length=320
      - actor_rollout_ref.actor.optim.lr=8e-3
  blame by the base's habits:
    recipe: blamed_chain
    overrides: [arena.credit.blame.judge.name=judge_by_habit, actor_rollout_ref.actor.optim.lr=8e-3]
  random blame:
    recipe: blamed_chain
    overrides: [arena.credit.blame.judge.name=random_judge, actor_rollout_ref.actor.optim.lr=8e-3]
  shared, 5x:
    recipe: chain
    overrides: [arena.token_budget=35000, actor_rollout_ref.actor.optim.lr=2e-3]
  step reward, 5x:
    recipe: rewarded_chain
    overrides: [arena.token_budget=35000]
  blame, 5x:
    recipe: blamed_chain
    overrides: [arena.token_budget=35000]
