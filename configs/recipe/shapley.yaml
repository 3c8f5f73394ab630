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
      judge: {role: judge, path: null, name: null, rollouts: 4}
      repair_judge: {role: judge, path: null, name: null, rollouts: 4}
  roles:
    solver: {baseline: pass_on}
    judge: {judge: true}
