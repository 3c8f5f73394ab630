# @package _global_
# No teammate adds noise. A step has as many turns as with six workers.
defaults: [workers, _self_]

arena:
  roles: {w2: null, w3: null, w4: null, w5: null, w6: null}

data:
  train_batch_size: 96
