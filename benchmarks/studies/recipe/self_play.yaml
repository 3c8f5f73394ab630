# @package _global_
# The challenger has six steps in all, so it needs a higher rate than the solver to change what it asks.
defaults: [scope, _self_]

arena:
  policies:
    challenger: {lr: 1.0e-2}
    solver: {}
