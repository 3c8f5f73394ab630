"""verl's keys that do here what they do in verl, by verl's code or by ours."""

from verl_arena.hydra_config.moved_keys import MOVED
from verl_arena.plugins.launch.keys.paths import ACTOR, ENGINES, MODEL, MODELS, OPTIMIZERS, ROLLOUT, under

_DATA = under(
    "data",
    """
    train_files val_files train_max_samples val_max_samples max_prompt_length max_response_length train_batch_size
    shuffle seed filter_overlong_prompts prompt_key reward_fn_key apply_chat_template_kwargs.*
    """,
)
_REWARD = under("reward", "sandbox_fusion.* reward_model.enable")
_MOVED_SECTIONS = ("custom_reward_function", "sandbox_fusion", "reward_kwargs", "overlong_buffer", "rollout")
_MOVED = [f"{key}.*" if key.endswith(_MOVED_SECTIONS) else key for key in MOVED]
_ALGORITHM = under(
    "algorithm",
    """
    gamma lam adv_estimator norm_adv_by_std_in_grpo filter_groups.enable use_kl_in_reward kl_penalty kl_ctrl.kl_coef
    rollout_correction.rollout_is rollout_correction.rollout_is_threshold rollout_correction.rollout_is_batch_normalize
    rollout_correction.rollout_rs rollout_correction.rollout_rs_threshold
    """,
)
_MODELS = [
    *under(
        MODELS,
        """
        path hf_config_path tokenizer_path use_shm trust_remote_code custom_chat_template external_lib
        override_config.* enable_gradient_checkpointing enable_activation_offload use_remove_padding lora_rank
        lora_alpha target_modules exclude_modules use_liger
        """,
    ),
    *under(MODEL, "use_fused_kernels fused_kernel_options.impl_backend"),
]
_ACTOR = under(
    ACTOR,
    """
    ppo_mini_batch_size use_dynamic_bsz ppo_max_token_len_per_gpu ppo_epochs
    clip_ratio clip_ratio_low clip_ratio_high clip_ratio_c tau_pos tau_neg loss_agg_mode loss_scale_factor
    entropy_coeff calculate_entropy use_kl_loss kl_loss_coef kl_loss_type grad_clip ulysses_sequence_parallel_size
    entropy_from_logits_with_chunking entropy_from_logits_chunk_size entropy_checkpointing pad_to_length
    policy_loss.loss_mode policy_loss.clip_cov_ratio policy_loss.clip_cov_lb policy_loss.clip_cov_ub
    policy_loss.kl_cov_ratio policy_loss.ppo_kl_coef policy_loss.dro_beta policy_loss.rollout_correction.*
    """,
)
_CRITIC = under(
    "critic",
    """
    enable use_dynamic_bsz ppo_micro_batch_size_per_gpu ppo_max_token_len_per_gpu ppo_infer_max_token_len_per_gpu
    cliprange_value loss_agg_mode loss_scale_factor grad_clip ulysses_sequence_parallel_size
    optim.optimizer_impl fsdp.model_dtype
    checkpoint.save_contents checkpoint.load_contents checkpoint.strict checkpoint.save_lora_only
    """,
)
_OPTIMIZERS = under(
    OPTIMIZERS,
    """
    optimizer lr weight_decay betas clip_grad grad_clip override_optimizer_config.* lr_scheduler_type warmup_style
    lr_warmup_steps lr_warmup_steps_ratio min_lr_ratio num_cycles zero_indexed_step
    """,
)
_ENGINES = under(
    ENGINES,
    """
    param_offload optimizer_offload offload_policy reshard_after_forward fsdp_size forward_prefetch seed
    full_determinism ulysses_sequence_parallel_size use_torch_compile mixed_precision.* wrap_policy.*
    entropy_from_logits_with_chunking entropy_from_logits_chunk_size entropy_checkpointing
    use_no_sync_for_gradient_accumulation pad_to_length pad_to_length_bucket
    """,
)
_SAMPLING = under(
    ROLLOUT,
    """
    n temperature top_k top_p seed dtype max_num_seqs gpu_memory_utilization free_cache_engine full_determinism
    val_kwargs.n val_kwargs.temperature val_kwargs.top_k val_kwargs.top_p val_kwargs.do_sample
    agent.num_workers router_config_path load_format tensor_model_parallel_size data_parallel_size
    nnodes n_gpus_per_node log_prob_max_token_len_per_gpu
    """,
)
_VLLM = under(
    ROLLOUT,
    """
    enforce_eager cudagraph_capture_sizes expert_parallel_size max_num_batched_tokens max_model_len
    enable_chunked_prefill enable_prefix_caching enable_sleep_mode scheduling_policy disable_log_stats
    engine_kwargs.vllm.* prometheus.*
    """,
)
_TRAINER = under(
    "trainer",
    """
    device nnodes n_gpus_per_node total_epochs total_training_steps project_name experiment_name logger
    log_val_generations val_before_train val_only test_freq save_freq default_local_dir max_actor_ckpt_to_keep
    resume_mode resume_from_path checkpoint_callback_class v1.trainer_mode
    """,
)
_HANDED_ON = [
    "ray_kwargs.*",
    "global_profiler.*",
    *under((ACTOR, ROLLOUT, "critic"), "profiler.*"),
    *under("transfer_queue", "backend.* metrics.*"),
]

_BY_SWITCH = {
    ("algorithm.filter_groups.enable", True): [
        *under("algorithm.filter_groups", "metric max_num_gen_batches max_inflight_gen_batches"),
        "data.gen_batch_size",
    ],
    ("distillation.enabled", True): [
        *under("distillation", "teacher_key teacher_models.teacher_model.key teacher_models.teacher_model.model_path"),
        *under("distillation.distillation_loss", "loss_mode use_policy_gradient use_task_rewards loss_max_clamp"),
        *under("distillation.distillation_loss", "policy_loss_mode clip_ratio clip_ratio_low clip_ratio_high"),
    ],
    ("distillation.distillation_loss.use_task_rewards", True): [
        "distillation.distillation_loss.distillation_loss_coef"
    ],
    ("reward.custom_reward_function.path", None): ["reward.custom_reward_function.*"],
    ("reward.reward_manager.name", "dapo"): ["reward.reward_kwargs.*"],
    ("reward.reward_model.enable", True): under(
        "reward.reward_model", "model_path enable_resource_pool rollout.max_model_len"
    ),
    ("reward.reward_model.enable_resource_pool", True): under("reward.reward_model", "n_gpus_per_node nnodes"),
    (f"{ACTOR}.use_dynamic_bsz", False): [
        f"{ACTOR}.ppo_micro_batch_size_per_gpu",
        f"{ROLLOUT}.log_prob_micro_batch_size_per_gpu",
    ],
}
ONLY_WITH = {key: switch for switch, keys in _BY_SWITCH.items() for key in keys}
"""The key and the value without which each of these has no effect. None stands for any value that is set."""

HONOURED = frozenset().union(
    ONLY_WITH,
    ["distillation.enabled"],
    _MOVED,
    _DATA,
    _REWARD,
    _ALGORITHM,
    _MODELS,
    _ACTOR,
    _CRITIC,
    _OPTIMIZERS,
    _ENGINES,
    _SAMPLING,
    _VLLM,
    _TRAINER,
    _HANDED_ON,
)
