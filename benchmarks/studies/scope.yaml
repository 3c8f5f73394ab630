claim: >-
  With the gates on, SCOPE's solver improves on unseen questions over three iterations, and a challenger that learns
  beats a frozen one at equal tokens. With one depth only the two are equal, and shuffled verdicts teach nothing.
# Predicted: SCOPE gains 25 to 45 points, but the second half fails: a frozen challenger is up to 10 points ahead, since
# all its tokens go to the solver's phases. Uniform tasks are ahead of both. Shuffled verdicts are within 10 of the start.
seeds: [1, 2, 3, 4, 5, 6, 7, 8]
# A challenger that learns has three iterations. The other arms go on until they have spent what it did on the spare seed.
tokens: 22000
overrides: [hardware=cpu, scale=study, trainer.val_before_train=false, arena.recipe.iterations=20]
arms:
  untrained:
    recipe: given_hops
    overrides: [actor_rollout_ref.actor.optim.lr=0, arena.token_budget=1]
  uniform tasks:
    recipe: given_hops
    overrides: []
  frozen challenger:
    recipe: scope_frozen_challenger
    overrides: []
  shuffled verdicts:
    recipe: scope
    overrides: [arena.recipe.shuffle=true]
  SCOPE:
    recipe: scope
    overrides: [arena.recipe.iterations=3, arena.token_budget=null, trainer.test_freq=5]
  one depth frozen:
    recipe: scope_frozen_challenger
    overrides: ["arena.prompts.mark='!'"]
  one depth SCOPE:
    recipe: scope
    overrides: ["arena.prompts.mark='!'", arena.recipe.iterations=3, arena.token_budget=null]
