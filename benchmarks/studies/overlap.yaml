claim: At equal tokens, playing each step while the one before trains learns as much as playing it afterwards.
# Predicted: overlap costs 0 to 5 points with either rule, since each batch comes from a policy one update behind.
seeds: [1, 2, 3, 4, 5, 6, 7, 8]
tokens: 7000
overrides:
  - hardware=cpu
  - scale=study
  - trainer.val_before_train=false
  - data.train_max_samples=1000
arms:
  shared:
    recipe: chain
    overrides: [actor_rollout_ref.actor.optim.lr=4e-3]
  shared overlapped:
    recipe: chain
    overrides: [arena.off_policy_steps=1, actor_rollout_ref.actor.optim.lr=7e-3]
  blame:
    recipe: blamed_chain
    overrides: [actor_rollout_ref.actor.optim.lr=7e-3]
  blame overlapped:
    recipe: blamed_chain
    overrides: [arena.off_policy_steps=1, actor_rollout_ref.actor.optim.lr=7e-3]
