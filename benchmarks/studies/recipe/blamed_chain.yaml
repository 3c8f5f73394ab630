# @package _global_
defaults: [chain, _self_]

arena:
  credit:
    blame:
      judge: {path: tasks/sums.py, name: exact_judge}
