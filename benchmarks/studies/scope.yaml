claim: >-
  With the gates on, SCOPE's solver improves on unseen questions over three iterations, and a challenger that learns
  beats a frozen one. With one depth only the two are equal, and shuffled verdicts teach nothing.
# Predicted: SCOPE gains 25 to 45 points, but does not beat a frozen challenger: it is within 8 points over as many
# iterations, and 5 to 20 behind at equal tokens, as it is of uniform tasks. Shuffled verdicts end within 10 of the start.
seeds: [1, 2, 3, 4, 5, 6, 7, 8]
# An arm has three iterations. The two with a budget go on until they have spent about what SCOPE's three cost.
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
    overrides: [arena.recipe.iterations=20, arena.token_budget=20000, actor_rollout_ref.actor.optim.lr=4e-3]
  frozen challenger:
    recipe: scope_frozen_challenger
    overrides: [arena.recipe.iterations=20, arena.token_budget=20000, actor_rollout_ref.actor.optim.lr=4e-3]
  frozen, 3 iterations:
    recipe: scope_frozen_challenger
    # The paper's ablation: all else is as in SCOPE, the rate too, so it spends fewer tokens.
    overrides: []
  shuffled verdicts:
    recipe: scope
    overrides: [arena.recipe.shuffle=true]
  SCOPE:
    recipe: scope
    overrides: [trainer.test_freq=5]
  one depth frozen:
    recipe: scope_frozen_challenger
    overrides: ["arena.prompts.mark='!'"]
  one depth SCOPE:
    recipe: scope
    overrides: ["arena.prompts.mark='!'"]
