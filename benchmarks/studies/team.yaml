claim: >-
  With six workers, leave-one-out credit beats a shared reward as long as its replays cost no tokens, because it removes
  the reward noise that teammates add. With one worker, the two are equal. Shapley values do no better than
  leave-one-out.
# Predicted: leave-one-out is 1 to 4 points above shared, within 1 at three times the tokens, and 8 to 16 below at full
# cost. Shapley values are within 2 points of leave-one-out.
seeds: [1, 2, 3, 4, 5, 6, 7, 8]
tokens: 6000
metric: val/score
overrides:
  - hardware=cpu
  - scale=study
  - trainer.val_before_train=false
  - data.train_max_samples=1600
  - actor_rollout_ref.actor.optim.lr=8e-3
arms:
  untrained:
    recipe: workers
    overrides: [actor_rollout_ref.actor.optim.lr=0, arena.token_budget=1]
  shared:
    recipe: workers
  leave-one-out:
    recipe: workers
    overrides: [arena.credit.name=leave_one_out]
  at full cost:
    recipe: workers
    # Here every replay is answered from the cache. Were none, an episode would cost 6 times the tokens.
    overrides: [arena.credit.name=leave_one_out, arena.token_budget=1000, data.train_batch_size=4]
  alone shared:
    recipe: one_worker
  alone leave-one-out:
    recipe: one_worker
    overrides: [arena.credit.name=leave_one_out]
  paired shared:
    recipe: paired_workers
    overrides: [arena.token_budget=3000, actor_rollout_ref.actor.optim.lr=4e-3]
  paired leave-one-out:
    recipe: paired_workers
    overrides: [arena.token_budget=3000, arena.credit.name=leave_one_out, actor_rollout_ref.actor.optim.lr=4e-3]
  paired Shapley:
    recipe: paired_workers
    overrides: [arena.token_budget=3000, arena.credit.name=shapley, actor_rollout_ref.actor.optim.lr=4e-3]
  shared, 3x:
    recipe: workers
    overrides: [arena.token_budget=18000, actor_rollout_ref.actor.optim.lr=4e-3]
  leave-one-out, 3x:
    recipe: workers
    overrides: [arena.token_budget=18000, arena.credit.name=leave_one_out, actor_rollout_ref.actor.optim.lr=4e-3]
