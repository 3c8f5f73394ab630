# @package _global_
defaults: [chain, _self_]

arena:
  credit:
    blame:
      only: false
      judge: {path: tasks/sums.py, name: exact_judge}
      repair_judge: null
