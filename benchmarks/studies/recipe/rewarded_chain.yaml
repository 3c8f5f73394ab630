# @package _global_
# Each step earns 1 for its own sum, and nothing for the total.
defaults: [chain, _self_]

arena:
  roles:
    s1:
      reward: {path: tasks/sums.py, name: step_right, weight: 1}
