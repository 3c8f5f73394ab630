# @package _global_
# Apart from base.yaml, because Hydra knows the hardware only once the file that chooses it is done.
defaults:
  - _self_
  - /hardware: ${arena.hardware:}

arena:
  roles: {}
  policies: {}
  prompts: {}
  tools: {}
  workflow: {path: null, name: null, command: null, replayable: null}
  credit:
    path: null
    name: null
    success_only: false
    split: null
    blame: null
    max_generations: 4000
    group_by: null
    std_floor: null
  recipe: {path: null, name: null}
  reward:
    name: math
    range: [0, 1]
    by_source: {}
    options: {}
    timeout: 600
    check_rows: 32
  data:
    columns: {text: null, answer: null, source: null, options: null, system: null}
    held_out: null
  branching: null
  game: null
  league: null
  off_policy_steps: 0
  files: null
  seed: ${actor_rollout_ref.rollout.seed}
  imports: []
  reasoning_markers: null
  console: []
  max_turns: 100
  episode_timeout: 3600
  max_failed_share: 0.25
  token_budget: null
  arm: null
  max_idle_steps: 20
  resume_on_other_base: false
  resource_timeout: 600
  service_wait_minutes: 10
  max_restarts: 0
  gpu_memory: null
  fork_workers: true

data:
  train_files: null
  val_files: null

algorithm:
  adv_estimator: arena_grpo

actor_rollout_ref:
  model:
    lora_rank: 16
    lora_alpha: 32
  actor:
    strategy: fsdp2
    ppo_mini_batch_size: ${data.train_batch_size}
    use_dynamic_bsz: true
    optim:
      clip_grad: ${..grad_clip}  # verl has both keys, and reads only this one
  rollout:
    n: 8
    tensor_model_parallel_size: 1
    load_format: safetensors
    agent:
      agent_loop_manager_class: verl_arena.plugins.episodes.EpisodeManager

critic:
  enable: ${arena.needs_critic:${algorithm.adv_estimator}}
  strategy: fsdp2
  ppo_epochs: 1
  ppo_mini_batch_size: ${data.train_batch_size}
  ppo_max_token_len_per_gpu: ${actor_rollout_ref.actor.ppo_max_token_len_per_gpu}
  ppo_infer_max_token_len_per_gpu: ${.ppo_max_token_len_per_gpu}
  model:
    path: ${actor_rollout_ref.model.path}
    trust_remote_code: ${actor_rollout_ref.model.trust_remote_code}
    use_remove_padding: ${actor_rollout_ref.model.use_remove_padding}
  optim:
    clip_grad: ${..grad_clip}
  fsdp:
    seed: ${arena.seed}  # of the value head's first weights
    ulysses_sequence_parallel_size: ${..ulysses_sequence_parallel_size}

# Each unit takes one of Ray's CPUs, and a step's turns are few.
transfer_queue:
  backend:
    SimpleStorage:
      num_data_storage_units: 1

# Answers are graded in the episode workers.
reward:
  num_workers: 0

trainer:
  project_name: verl-arena
  experiment_name: null  # RECIPE-SCALE
  default_local_dir: runs/${trainer.experiment_name}
  logger: [console]
  total_epochs: 1
  v1:
    trainer_mode: ${arena.trainer:}

hydra:
  run:
    dir: ${trainer.default_local_dir}
  sweep:
    # Only a sweep that our callback has missed gets as far as reading this.
    subdir: ${arena.missed_sweep:}
  output_subdir: null
  job_logging:
    handlers:
      file:
        filename: /dev/null
  callbacks:
    arena:
      _target_: verl_arena.plugins.launch.Launch
