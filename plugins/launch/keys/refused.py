"""verl's keys whose other values a run here cannot honour. They are refused by name, never ignored."""

import itertools
from typing import Any

from verl_arena.plugins.launch.keys.paths import ACTOR, MODEL, ROLLOUT

_OFF = (None, False)
_WHOLE = tuple(map(list, itertools.permutations(("model", "optimizer", "extra"))))
_LINEAR_ONLY = "adapters go on linear layers only"
_ONE_TOKEN = "multi-token prediction has no adapters"
_OWN_TOOLS = "tools go in arena.tools and arena.roles.NAME.tools, or in say(tools=[...])"
_QUANTIZED = "the sampler and the trainer each load the base as it is"

# key: (the values that work, why no other does)
FIXED: dict[str, tuple[tuple[Any, ...], str]] = {
    "trainer.use_v1": ((True,), "the trainer builds on verl's V1 trainer"),
    "trainer.default_hdfs_dir": (_OFF, "checkpoints go to trainer.default_local_dir only"),
    "trainer.rollout_data_dir": (_OFF, "every episode is already written to the run folder"),
    "trainer.validation_data_dir": (_OFF, "every episode is already written to the run folder"),
    "trainer.critic_warmup": ((0,), "the policies and the critic learn from the first step"),
    "trainer.v1.sampler.custom_sampler.path": (_OFF, "a step trains on the episodes that it has just played"),
    "trainer.v1.sampler.sync_refill_failed_groups": (_OFF, "a failed episode stops the run"),
    "critic.strategy": (("fsdp2",), "the critic shares its processes with the policies"),
    "critic.ppo_epochs": ((1,), "the critic is updated once a step"),
    "critic.ppo_micro_batch_size": (_OFF, "use ppo_micro_batch_size_per_gpu"),
    "critic.fsdp.forward_only": (_OFF, "the critic is trained"),
    "critic.fsdp.qat.enable": (_OFF, _QUANTIZED),
    "critic.model.mtp.enable": (_OFF, _ONE_TOKEN),
    "critic.model.lora_adapter_path": (_OFF, "the critic starts from critic.model.path"),
    "critic.model.target_parameters": (_OFF, _LINEAR_ONLY),
    "critic.checkpoint.async_save": (_OFF, "a checkpoint counts only once it is whole"),
    "distillation.enabled": (_OFF, "there is no teacher"),
    "skip.rollout_tq.enable": (_OFF, "episodes are never read from a cache"),
    "data.custom_cls.path": (_OFF, "problems are read by verl-arena's own reader"),
    "data.gen_batch_size": (_OFF, "a step samples data.train_batch_size problems"),
    "data.prompt_key": (("prompt",), "name the column in arena.data.columns.text"),
    "data.reward_fn_key": (("data_source",), "name the column in arena.data.columns.source"),
    "data.truncation": (("error",), "a problem is never cut; data.filter_overlong_prompts=true drops long ones"),
    f"{ROLLOUT}.multi_turn.tool_config_path": (_OFF, _OWN_TOOLS),
    f"{ROLLOUT}.multi_turn.function_tool_path": (_OFF, _OWN_TOOLS),
    "data.tool_config_path": (_OFF, _OWN_TOOLS),
    "data.function_tool_path": (_OFF, _OWN_TOOLS),
    "algorithm.filter_groups.enable": (_OFF, "flat groups are not sampled again"),
    "algorithm.kl_ctrl.type": (("fixed",), "the policies would share one controller"),
    "algorithm.use_pf_ppo": (_OFF, "turns are not drawn again by their rewards"),
    "algorithm.rollout_correction.bypass_mode": (_OFF, "the old log-probs are always the trainer's own"),
    "reward.reward_model.enable": (_OFF, "call a served model from reward.custom_reward_function"),
    "reward.reward_manager.source": (("register",), "rewards are plain functions: use reward.custom_reward_function"),
    "reward.reward_manager.name": (("naive",), "rewards are plain functions: use reward.custom_reward_function"),
    "custom_reward_function.path": (_OFF, "verl has moved this key to reward.custom_reward_function.path"),
    "reward_model.enable": (_OFF, "call a served model from reward.custom_reward_function"),
    "reward_model.reward_manager": ((None, "naive"), "rewards are plain functions: use reward.custom_reward_function"),
    "sandbox_fusion.url": (_OFF, "verl has moved this key to reward.sandbox_fusion.url"),
    "actor_rollout_ref.hybrid_engine": ((True,), f"to give the samplers GPUs of their own, set {ROLLOUT}.nnodes"),
    f"{ACTOR}.strategy": (("fsdp2",), "policies are swapped as FSDP2 shards"),
    f"{ACTOR}.shuffle": (_OFF, "mini-batches keep the problems' order, which data.shuffle already shuffles"),
    f"{ACTOR}.ppo_micro_batch_size": (_OFF, "use ppo_micro_batch_size_per_gpu"),
    f"{ACTOR}.use_prefix_grouper": (_OFF, "verl's V1 trainer does not use it"),
    f"{ACTOR}.optim.optimizer_impl": (("torch.optim",), "optimizer state is saved as plain tensors"),
    f"{ACTOR}.fsdp_config.model_dtype": (
        ("fp32", "float32"),
        "it would cast the weights, and updates round away",
    ),
    f"{ACTOR}.checkpoint.async_save": (_OFF, "a checkpoint counts only once it is whole"),
    f"{ACTOR}.checkpoint.save_contents": (_WHOLE, "a checkpoint holds all three; see `verl-arena export --merge`"),
    f"{ACTOR}.checkpoint.load_contents": (_WHOLE, "for the weights alone, set arena.policies.NAME.adapter"),
    f"{ACTOR}.fsdp_config.forward_only": (_OFF, "the policies are trained"),
    f"{ACTOR}.fsdp_config.qat.enable": (_OFF, _QUANTIZED),
    f"{ACTOR}.qat.enable": (_OFF, _QUANTIZED),
    f"{MODEL}.mtp.enable": (_OFF, _ONE_TOKEN),
    f"{MODEL}.target_parameters": (_OFF, _LINEAR_ONLY),
    f"{MODEL}.lora.adapter_path": (_OFF, "each policy has its own: set arena.policies.NAME.adapter"),
    f"{MODEL}.lora_adapter_path": (_OFF, "each policy has its own: set arena.policies.NAME.adapter"),
    f"{MODEL}.lora.rank": ((0,), f"that key is Megatron's: set {MODEL}.lora_rank"),
    f"{MODEL}.lora.merge": (_OFF, "several adapters cannot be merged into one base"),
    f"{ROLLOUT}.name": (
        ("vllm", "embedded", "arena_vllm", "arena_embedded"),
        "no other engine holds several adapters",
    ),
    f"{ROLLOUT}.multi_turn.enable": (_OFF, "the workflow decides the turns"),
    f"{ROLLOUT}.agent.default_agent_loop": (("single_turn_agent",), "the workflow takes the agent loop's place"),
    f"{ROLLOUT}.calculate_log_probs": ((True,), "the sampler's log-probs are checked against the trainer's"),
    f"{ROLLOUT}.logprobs_mode": (("processed_logprobs",), "the trainer's log-probs come after temperature too"),
    f"{ROLLOUT}.do_sample": ((True,), "greedy answers give a group nothing to compare"),
    f"{ROLLOUT}.ignore_eos": (_OFF, "an answer ends at its end token"),
    f"{ROLLOUT}.enable_rollout_routing_replay": (_OFF, "expert routes are not recorded"),
    f"{ROLLOUT}.disaggregation.enabled": (_OFF, "one engine serves prefill and decode"),
    f"{ROLLOUT}.checkpoint_engine.backend": (("naive",), "weights are sent through Ray"),
    f"{ROLLOUT}.agent.agent_loop_config_path": (_OFF, "the workflow takes the agent loop's place"),
    f"{ROLLOUT}.agent.agent_loop_manager_class": (
        ("verl_arena.plugins.episodes.EpisodeManager",),
        "the workflow takes the agent loop's place",
    ),
    f"{ROLLOUT}.pipeline_model_parallel_size": ((1,), "verl has it for no engine; use tensor_model_parallel_size"),
    f"{ROLLOUT}.quantization": (_OFF, _QUANTIZED),
    f"{ROLLOUT}.qat.enable": (_OFF, _QUANTIZED),
    f"{ROLLOUT}.mtp.enable": (_OFF, _ONE_TOKEN),
    f"{ROLLOUT}.repetition_penalty": ((None, 1), "the trainer's log-probs would not have it"),
    f"{ROLLOUT}.trace.backend": (_OFF, "every episode is already written to the run folder"),
}

# key: the key that is read in its place, and that it must equal
TIED = {
    f"{ROLLOUT}.prompt_length": "data.max_prompt_length",
    f"{ROLLOUT}.response_length": "data.max_response_length",
    f"{ROLLOUT}.log_prob_use_dynamic_bsz": f"{ACTOR}.use_dynamic_bsz",
    # The critic is updated once a step.
    "critic.ppo_mini_batch_size": "data.train_batch_size",
}
