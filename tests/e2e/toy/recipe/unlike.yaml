# @package _global_
# Two adapters of different ranks on the run's model, and all weights of another, which the test names.
defaults: [/arena/game, _self_]
arena:
  workflow: {path: unlike.py, name: unlike}
  roles:
    speller: {policy: a, system: Be brief.}
    counter: {policy: b, system: Be brief.}
    picker: {policy: c, conversation: true}
  policies:
    a: {init_std: 0.01}
    b: {model: null, lora_rank: 0, lr: 5.0e-3}
    c: {lora_rank: 4, init_std: 0.01, lr: 3.0e-3}
  data: {held_out: 4}
  game: {rivals: [], pull: 0}
  league:
    every: 3
    draw: latest
    opponents: {self: 2, snapshots: 1}
data: {train_batch_size: 4, max_response_length: 6}
actor_rollout_ref:
  actor:
    optim: {lr: 1.0e-2, betas: [0.9, 0.99]}
  rollout: {n: 8}
trainer: {total_training_steps: 12, test_freq: 12, save_freq: 3, max_actor_ckpt_to_keep: null}
