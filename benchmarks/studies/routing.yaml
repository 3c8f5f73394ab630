claim: >-
  When the router can read how sure a specialist is, doubly robust credit beats winner-take-all, which teaches
  bluffing. Under a blind router the rules do not differ.
# Predicted: doubly robust is 5 to 20 points above winner-take-all and 0 to 8 above shared. The blind arms are within 3.
seeds: [1, 2, 3, 4, 5, 6, 7, 8]
tokens: 11400
# Each of the three rules was best at this rate.
overrides: [hardware=cpu, scale=study, trainer.val_before_train=false, actor_rollout_ref.actor.optim.lr=4e-3]
arms:
  frozen agents:
    recipe: cofi_routing
    overrides: [arena.recipe.router.warmup=200, arena.recipe.router.warmup_replays=12]
  winner-take-all:
    recipe: cofi_routing
    overrides: [arena.credit.name=winner_take_all]
  shared:
    recipe: cofi_routing
    overrides: [arena.credit.name=shared]
  doubly robust:
    recipe: cofi_routing
    overrides: [arena.credit.name=doubly_robust]
  blind winner-take-all:
    recipe: cofi_routing
    overrides: [arena.credit.name=winner_take_all, arena.recipe.blind=true]
  blind shared:
    recipe: cofi_routing
    overrides: [arena.credit.name=shared, arena.recipe.blind=true]
  blind doubly robust:
    recipe: cofi_routing
    overrides: [arena.credit.name=doubly_robust, arena.recipe.blind=true]
