claim: >-
  On a task that is easier to check than to solve, Agon's bonus for correcting a draft beats the cooperative reward,
  and a placebo bonus does not.
# Predicted: the claim fails. Agon, the placebo and the cooperative reward are within 2 points. Fixed roles and the
# self-cascade are up to 8 above them, and GRPO 10 to 25.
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
  GRPO:
    recipe: grpo_format
    # Room for as many tries as a draft and its challenge have together.
    overrides: [data.max_response_length=15]
  self-cascade:
    recipe: agon_self_cascade
    overrides: [arena.recipe.hide=statement, actor_rollout_ref.actor.optim.lr=7e-3]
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
