claim: On SVAMP with SmolLM2-135M-Instruct, Agon beats GRPO at equal tokens.
# Predicted: the claim fails. The two are within 5 points, and neither ends more than 5 above the untrained model.
seeds: [1, 2, 3]
tokens: 8000
overrides:
  - hardware=cpu
  - scale=quick
  - +arena.prompts.task=svamp
  - data.train_files=build/studies/svamp/train.jsonl
  - data.val_files=build/studies/svamp/test.jsonl
  - data.max_response_length=32
  - actor_rollout_ref.actor.optim.lr=3e-4
  - trainer.total_training_steps=50  # the budget in tokens ends a run first
  - trainer.val_before_train=false
arms:
  untrained:
    recipe: grpo_format
    overrides: [actor_rollout_ref.rollout.n=2, actor_rollout_ref.actor.optim.lr=0, arena.token_budget=1]
  GRPO:
    recipe: grpo_format
    overrides: [actor_rollout_ref.rollout.n=8]
  Agon:
    recipe: agon
