claim: >-
  In a chain of five steps, blaming the first error beats a shared reward at equal tokens, as long as the judge is
  mostly right.
# Predicted: with an exact judge, blame is 10 to 25 points above shared, and blame alone above that. A fallible judge
# keeps about half of the gain, and a random one loses to shared. Branched groups are within 5 points of shared.
seeds: [1, 2, 3, 4, 5, 6, 7, 8]
tokens: 7000
overrides:
  - hardware=cpu
  - scale=study
  - trainer.val_before_train=false
  - data.train_max_samples=1000
  - actor_rollout_ref.actor.optim.lr=7e-3
arms:
  untrained:
    recipe: chain
    overrides: [actor_rollout_ref.actor.optim.lr=0, arena.token_budget=1]
  shared:
    recipe: chain
    overrides: [actor_rollout_ref.actor.optim.lr=4e-3]
  branched:
    recipe: chain
    # A problem costs three times as much, so this gives it about as many steps.
    overrides: [arena.branching=best, data.train_batch_size=6, actor_rollout_ref.actor.optim.lr=4e-3]
  blame:
    recipe: blamed_chain
    overrides: []
  blame only:
    recipe: blamed_chain
    overrides: [arena.credit.blame.only=true]
  fallible judge:
    recipe: blamed_chain
    overrides: [arena.credit.blame.judge.name=fallible_judge]
  random judge:
    recipe: blamed_chain
    overrides: [arena.credit.blame.judge.name=random_judge]
