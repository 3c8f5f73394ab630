# @package _global_
# The paper scale with all weights trained. Each policy, and the frozen model if it speaks, has samplers of its own.
defaults: [paper, _self_]

actor_rollout_ref:
  model:
    lora_rank: 0
  actor:
    optim:
      lr: 1.0e-6
    fsdp_config:  # the policies take turns on the GPUs
      param_offload: true
      optimizer_offload: true
