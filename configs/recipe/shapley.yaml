# @package _global_
# The planner, solver and critic, and a round in which the solver repairs its answer.
defaults: [cofi_collab, _self_]

arena:
  workflow: {repairs: 1}
  credit:
    name: shapley
    split:
      k: 0.5
      judge: {role: judge, path: null, name: null, rollouts: 4}
    blame:
      only: false
      resamples: 4
      # A frozen base judges badly, so these functions stand in until you seat or name another judge.
      judge:
        role: judge
        path: null
        name: ${arena.for_bare_judge:verl_arena.recipes.shapley.has_wrong_answer}
        rollouts: 4
      repair_judge:
        role: judge
        path: null
        name: ${arena.for_bare_judge:verl_arena.recipes.shapley.is_repair}
        rollouts: 4
  roles:
    solver: {baseline: pass_on}
    judge: {judge: true}
