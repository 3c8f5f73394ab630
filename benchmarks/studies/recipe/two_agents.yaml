# @package _global_
# A checker sees the solver's sum and its result, and has the last word.
defaults: [one_agent, _self_]

arena:
  workflow: {name: checked}
  roles:
    checker: {policy: b}
