claim: >-
  On a task that is easier to check than to solve, Agon beats GRPO at equal tokens. Agon's bonus for correcting a draft
  beats the cooperative reward, and a placebo bonus does not.
# Predicted: Agon is 5 to 15 points above GRPO at a draft's limit, and 5 to 15 below GRPO at the limit of both turns, at
# either budget. Agon, the placebo and the cooperative reward are within 2 points. The self-cascade and fixed roles are
# up to 8 above them.
seeds: [1, 2, 3, 4, 5, 6, 7, 8]
tokens: 12000
overrides:
  - hardware=cpu
  - scale=study
  - trainer.val_before_train=false
  - data.train_max_samples=1000
  - actor_rollout_ref.actor.optim.lr=4e-3
# A draft's tries end in its answer, so the challenger could use nothing if every mention of that were hidden.
arms:
  untrained:
    recipe: agon_fixed_roles
    overrides: [arena.recipe.hide=statement, actor_rollout_ref.actor.optim.lr=0, arena.token_budget=1]
  GRPO, one turn's limit:
    recipe: grpo_format
    overrides: [actor_rollout_ref.actor.optim.lr=8e-3]
  GRPO, one turn's limit, Agon's rate:
    recipe: grpo_format
  GRPO, both turns' limit:
    recipe: grpo_format
    # Room for as many tries as a draft and its challenge have together.
    overrides: [data.max_response_length=15]
  self-cascade:
    recipe: agon_self_cascade
    overrides: [arena.recipe.hide=statement]
  cooperative:
    recipe: agon_cooperative
    overrides: [arena.recipe.hide=statement]
  placebo:
    recipe: agon
    overrides: [arena.recipe.hide=statement, arena.recipe.path=tasks/search.py, arena.recipe.name=Placebo]
  fixed roles:
    recipe: agon_fixed_roles
    overrides: [arena.recipe.hide=statement]
  Agon:
    recipe: agon
    overrides: [arena.recipe.hide=statement]
  GRPO, both turns' limit, 3x:
    recipe: grpo_format
    overrides: [data.max_response_length=15, arena.token_budget=36000, actor_rollout_ref.actor.optim.lr=2e-3]
  Agon, 3x:
    recipe: agon
    overrides: [arena.recipe.hide=statement, arena.token_budget=36000]
