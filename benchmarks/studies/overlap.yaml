claim: >-
  At equal tokens and the same learning rate, rolling out each step during the previous step's update learns as much as
  on-policy training, if the off-policy turns' PPO ratio is clipped against the policy that sampled them.
# Predicted: with a shared reward, overlap is within 5 points either way. With blame, weights lose 5 to 12 points, and
# the clip wins 2 to 6 of those back. The clip is the default unless it is lower than the weights, summed over both rules.
seeds: [1, 2, 3, 4, 5, 6, 7, 8]
tokens: 7000
overrides:
  - hardware=cpu
  - scale=study
  - trainer.val_before_train=false
  - data.train_max_samples=1000
  - actor_rollout_ref.actor.optim.lr=4e-3
# An overlapped arm has the rate of the arm that it is compared with.
arms:
  shared:
    recipe: chain
  shared, weighted:
    recipe: chain
    overrides: [arena.off_policy_steps=1, algorithm.rollout_correction.rollout_is=token]
  shared, clipped:
    recipe: chain
    overrides: [arena.off_policy_steps=1]
  blame:
    recipe: blamed_chain
    overrides: [actor_rollout_ref.actor.optim.lr=8e-3]
  blame, weighted:
    recipe: blamed_chain
    overrides:
      - arena.off_policy_steps=1
      - algorithm.rollout_correction.rollout_is=token
      - actor_rollout_ref.actor.optim.lr=8e-3
  blame, clipped:
    recipe: blamed_chain
    overrides: [arena.off_policy_steps=1, actor_rollout_ref.actor.optim.lr=8e-3]
