# @package _global_
# One agent learns from its own base, which reads what a trained team said about the problem.
defaults: [one_agent, _self_]

arena:
  recipe: {name: verl_arena.recipes.distill.DistillTeam, team: null}
  console: [distill/kl]
  roles:
    teacher: {policy: base}

distillation:
  enabled: true
  distillation_loss: {loss_mode: k1, use_policy_gradient: true, use_task_rewards: false}

actor_rollout_ref:
  rollout: {n: 2}
