claim: >-
  In Kuhn poker, a policy that plays half of its games against its past checkpoints ends less exploitable than with
  plain self-play. A policy that plays those games against a copy of its current weights does not.
# Predicted: the league is within 0.03 of self-play, and the pull is worth more than the league.
metric: val/exploitability
seeds: [1, 2, 3, 4, 5, 6, 7, 8]
# Every arm plays the same number of hands, opponents' moves included, and its rate falls to 0 over them.
overrides:
  - hardware=cpu
  - scale=study
  - arena.roles.player0.system=null
  - arena.league.every=3
  - arena.league.loaded=2
  - actor_rollout_ref.rollout.n=8
  - actor_rollout_ref.actor.optim.lr=5e-3
  - trainer.total_training_steps=30
  - trainer.val_before_train=false
arms:
  self-play:
    recipe: kuhn
  present self:
    recipe: kuhn
    overrides: [arena.league.opponents.snapshots=1, arena.league.every=1, arena.league.draw=latest]
  league:
    recipe: kuhn
    overrides: [arena.league.opponents.snapshots=1]
  hard league:
    recipe: kuhn
    overrides: [arena.league.opponents.snapshots=1, arena.league.draw=hard]
  self-play without pull:
    recipe: kuhn
    overrides: [arena.game.pull=0, actor_rollout_ref.actor.optim.lr=1e-3]
