claim: >-
  When the router can see each specialist's stated confidence, doubly robust credit beats both a shared reward and
  winner-take-all, and winner-take-all teaches bluffing. When the router cannot see it, the rules do not differ.
# Predicted: doubly robust is 10 to 25 points above winner-take-all, and 0 to 8 above shared at either budget. The floor
# under the deviation adds 0 to 10 points, in the worst seeds; it is the default unless it is lower. The blind arms are
# within 5. Added after the tuning: at four times the best rate, the floor adds 5 to 15 points.
seeds: [1, 2, 3, 4, 5, 6, 7, 8]
tokens: 11400
overrides: [hardware=cpu, scale=study, trainer.val_before_train=false, actor_rollout_ref.actor.optim.lr=2e-3]
arms:
  frozen agents:
    recipe: cofi_routing
    overrides: [arena.recipe.router.warmup=200, arena.recipe.router.warmup_replays=12]
  winner-take-all:
    recipe: cofi_routing
    overrides: [arena.credit.name=winner_take_all, actor_rollout_ref.actor.optim.lr=8e-3]
  winner-take-all, their rate:
    recipe: cofi_routing
    overrides: [arena.credit.name=winner_take_all]
  shared:
    recipe: cofi_routing
    overrides: [arena.credit.name=shared]
  doubly robust, no floor:
    recipe: cofi_routing
    overrides: [arena.credit.std_floor=0]
  doubly robust:
    recipe: cofi_routing
  doubly robust, no floor, high rate:
    recipe: cofi_routing
    overrides: [arena.credit.std_floor=0, actor_rollout_ref.actor.optim.lr=8e-3]
  doubly robust, high rate:
    recipe: cofi_routing
    overrides: [actor_rollout_ref.actor.optim.lr=8e-3]
  blind shared:
    recipe: cofi_routing
    overrides: [arena.credit.name=shared, arena.recipe.blind=true]
  blind doubly robust:
    recipe: cofi_routing
    overrides: [arena.recipe.blind=true]
  shared, 3x:
    recipe: cofi_routing
    overrides: [arena.credit.name=shared, arena.token_budget=34200]
  doubly robust, 3x:
    recipe: cofi_routing
    overrides: [arena.token_budget=34200]
