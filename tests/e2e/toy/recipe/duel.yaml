# @package _global_
defaults: [/arena/game, _self_]
arena:
  workflow: {path: duel.py, name: duel}
  roles:
    first: {policy: a, conversation: true}
    second: {policy: a, conversation: true}
  policies:
    a: {init_std: 0.02}
  data: {held_out: 4}
  game:
    pull: 0.5
    players:
      stubborn: {path: duel.py, name: last_move}
  league:
    every: 1
    loaded: 1
    opponents: {self: 1, snapshots: 2, stubborn: 1}
data: {train_batch_size: 6, max_response_length: 6}
actor_rollout_ref:
  actor: {optim: {lr: 3.0e-3}}
  rollout: {n: 5, temperature: 0.7, top_p: 1.0}
trainer: {total_training_steps: 4, test_freq: 4, save_freq: 1, max_actor_ckpt_to_keep: null}
