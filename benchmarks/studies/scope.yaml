claim: >-
  When the solver outgrows a frozen challenger, a trained challenger produces a better solver, both after the same
  number of iterations and at equal tokens. Training the challenger gains nothing if its grades are shuffled, or if the
  frozen challenger already writes every kind of question. Enforcing the challenger's number of searches does no harm.
# Predicted, after pilots on one spare seed: SCOPE ends 0 to 5 points above a frozen challenger over as many iterations,
# and 0 to 5 below at equal tokens. At twice the budget it is 0 to 5 above. Uniform tasks are 15 to 25 above SCOPE.
# Shuffled grades end within 4 of frozen, and so does SCOPE where all kinds are set. Not held, SCOPE loses 0 to 10.
seeds: [1, 2, 3, 4, 5, 6, 7, 8]
# An arm with a budget goes on until it has spent about what SCOPE's iterations cost.
overrides:
  - hardware=cpu
  - scale=study
  - trainer.val_before_train=false
  - actor_rollout_ref.actor.optim.lr=2e-3
arms:
  untrained:
    recipe: given_hops
    overrides: [actor_rollout_ref.actor.optim.lr=0, arena.token_budget=1]
  uniform tasks:
    recipe: given_hops
    overrides: [arena.recipe.iterations=60, arena.token_budget=60000, actor_rollout_ref.actor.optim.lr=1e-3]
  frozen:
    recipe: scope_frozen_challenger
    overrides: [arena.recipe.iterations=60, arena.token_budget=60000, actor_rollout_ref.actor.optim.lr=1e-3]
  frozen, SCOPE's rate:
    recipe: scope_frozen_challenger
    overrides: [arena.recipe.iterations=60, arena.token_budget=60000]
  frozen, 6 iterations:
    recipe: scope_frozen_challenger
  SCOPE:
    recipe: scope
  SCOPE, not held:
    recipe: scope
    overrides: [arena.recipe.challenger.held_to_searches=false]
  shuffled grades:
    recipe: scope
    overrides: [arena.recipe.shuffle=true]
  all kinds frozen, 6 iterations:
    recipe: scope_frozen_challenger
    overrides: ["arena.prompts.mark='!'"]
  all kinds SCOPE:
    recipe: scope
    overrides: ["arena.prompts.mark='!'"]
  frozen, 2x:
    recipe: scope_frozen_challenger
    overrides: [arena.recipe.iterations=60, arena.token_budget=120000, actor_rollout_ref.actor.optim.lr=1e-3]
  SCOPE, 2x:
    recipe: scope
    overrides: [arena.recipe.iterations=12]
