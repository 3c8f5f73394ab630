claim: >-
  On SVAMP, training improves a pretrained model that has a calculator. At equal tokens, a solver with a checker ends
  with higher accuracy than one agent, and the lead is largest when each role is rewarded for its own answer.
# Predicted: training adds 5 to 15 points, and the rest of the claim fails. The three trained arms are within 5 points
# of each other, with the shared reward last. The untrained team is within 2 of the untrained agent.
# Predicted once the teams had run: the distilled agent keeps up to half of its team's gain, at one agent's tokens.
seeds: [1, 2, 3]
tokens: 40000
overrides:
  - hardware=cpu
  - scale=study
  - trainer.val_before_train=false
  - actor_rollout_ref.actor.optim.lr=3e-5
arms:
  untrained agent:
    recipe: one_agent
    overrides: &untrained [actor_rollout_ref.actor.optim.lr=0, arena.token_budget=1, data.train_batch_size=1]
  untrained team:
    recipe: two_agents
    overrides: *untrained
  one agent:
    recipe: one_agent
  team, shared:
    recipe: two_agents
  team, own answers:
    recipe: two_agents
    overrides: ["arena.credit={path:tasks/calculator.py,name:own_answer}"]
  distilled agent:
    recipe: distilled_agent
    overrides:
      - arena.recipe.team='runs/studies/app/arms/team,_own_answers-666646/seed-${arena.seed}'
      - arena.token_budget=5000  # about one pass over the problems that the team solved
