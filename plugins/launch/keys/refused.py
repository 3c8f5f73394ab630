"""verl's keys that work with only certain values. Any other value raises an error that names the key."""

import itertools
from typing import Any, NamedTuple

from verl_arena.plugins.launch.keys.paths import ACTOR, ENGINES, MODEL, MODELS, ROLLOUT, under


class Fixed(NamedTuple):
    allowed: tuple[Any, ...]
    why: str
    """Why no other value works."""
    instead: str = "Remove the key"


_OFF = (None, False)
_WHOLE = tuple(map(list, itertools.permutations(("model", "optimizer", "extra"))))
_TRAINED = (ACTOR, "critic")
_WORKFLOW = "Write the interaction as a workflow, and name it in arena.workflow"
_OWN_ADAPTER = "Set arena.policies.NAME.adapter"

_BY_RULE: list[tuple[list[str], Fixed]] = [
    # The trainer
    (["trainer.use_v1"], Fixed((True,), "verl-arena's trainer is built on verl's V1 trainer")),
    (
        ["actor_rollout_ref.hybrid_engine"],
        Fixed(
            (True,),
            "other keys decide where the rollout servers run",
            f"To give them dedicated GPUs, set {ROLLOUT}.nnodes",
        ),
    ),
    (
        under(_TRAINED, "strategy"),
        Fixed(("fsdp2", "fsdp"), "policies are swapped as FSDP2 shards, in processes that the critic shares"),
    ),
    (
        ["trainer.v1.sampler.custom_sampler.path"],
        Fixed(_OFF, "there is no replay buffer", "To choose a step's problems, override Recipe.batch"),
    ),
    (
        ["trainer.v1.sampler.sync_refill_failed_groups"],
        Fixed(
            _OFF,
            "a failed episode is dropped without the rest of its group",
            "Use algorithm.filter_groups to replace a problem whose episodes all failed",
        ),
    ),
    (["skip.rollout_tq.enable"], Fixed(_OFF, "episodes are never read from a cache")),
    # Checkpoints
    (
        ["trainer.default_hdfs_dir"],
        Fixed(
            _OFF,
            "a checkpoint is finalized by renaming its folder",
            "Copy checkpoints to HDFS in a trainer.checkpoint_callback_class",
        ),
    ),
    (under(_TRAINED, "checkpoint.async_save"), Fixed(_OFF, "a checkpoint is valid only once it is completely written")),
    (
        [f"{ACTOR}.checkpoint.save_contents"],
        Fixed(
            _WHOLE,
            "a checkpoint always holds the model, the optimizer and the extra state",
            "Remove the key; `verl-arena export` writes a plain model",
        ),
    ),
    (
        [f"{ACTOR}.checkpoint.load_contents"],
        Fixed(
            _WHOLE,
            "resuming always restores the full training state",
            "To load only the weights, set arena.policies.NAME.adapter or .model",
        ),
    ),
    ([f"{ACTOR}.optim.optimizer_impl"], Fixed(("torch.optim",), "optimizer state is saved as plain tensors")),
    # Data, rewards and tools
    (
        ["data.custom_cls.path"],
        Fixed(
            _OFF, "problems are read as text, and not as a verl dataset's tensors", "Write the dataset's rows to a file"
        ),
    ),
    (
        ["reward.reward_manager.source"],
        Fixed(
            ("register",),
            "other reward managers need verl's batches, and episodes are scored one by one",
            "Move the scoring code to reward.custom_reward_function",
        ),
    ),
    (
        ["reward.reward_manager.name"],
        Fixed(
            ("naive", "dapo"),
            "other reward managers need verl's batches, and episodes are scored one by one",
            "Move the scoring code to reward.custom_reward_function",
        ),
    ),
    (
        under(("data", f"{ROLLOUT}.multi_turn"), "tool_config_path function_tool_path"),
        Fixed(_OFF, "tools are configured for each role", "List the tools in arena.tools and arena.roles.NAME.tools"),
    ),
    ([f"{ROLLOUT}.multi_turn.enable"], Fixed(_OFF, "the workflow controls multi-turn interaction", _WORKFLOW)),
    (
        [f"{ROLLOUT}.agent.default_agent_loop"],
        Fixed(("single_turn_agent",), "verl's agent loops support only one policy", _WORKFLOW),
    ),
    ([f"{ROLLOUT}.agent.agent_loop_config_path"], Fixed(_OFF, "verl's agent loops support only one policy", _WORKFLOW)),
    (
        [f"{ROLLOUT}.agent.agent_loop_manager_class"],
        Fixed(("verl_arena.plugins.episodes.EpisodeManager",), "verl's agent loops support only one policy", _WORKFLOW),
    ),
    (
        [f"{ROLLOUT}.trace.backend"],
        Fixed(_OFF, "tracing covers only verl's agent loop", "Read the logs in the run folder's episodes/"),
    ),
    # The update
    (
        ["algorithm.kl_ctrl.type"],
        Fixed(
            ("fixed",),
            "all policies would share one adaptive KL controller",
            "Set arena.policies.NAME.actor.kl_loss_coef",
        ),
    ),
    (["algorithm.use_pf_ppo"], Fixed(_OFF, "resampling turns by their rewards is not implemented")),
    (
        ["algorithm.rollout_correction.bypass_mode"],
        Fixed(_OFF, "the trainer computes the old log-probs, which takes no extra pass with one mini-batch"),
    ),
    (
        [f"{ACTOR}.shuffle"],
        Fixed(_OFF, "a group's rows must stay together to share their prompt prefix", "Use data.shuffle"),
    ),
    (
        [f"{ACTOR}.use_prefix_grouper"],
        Fixed(_OFF, "verl's V1 trainer does not use it, and prompt prefixes are already shared"),
    ),
    (
        under(_TRAINED, "ppo_micro_batch_size"),
        Fixed(_OFF, "verl has deprecated it", "Use ppo_micro_batch_size_per_gpu"),
    ),
    (["trainer.critic_warmup"], Fixed((0,), "the policies and the critic all start training at the first step")),
    (["critic.ppo_epochs"], Fixed((1,), "the critic is updated once per step, on the turns of all policies")),
    (under(ENGINES, "forward_only"), Fixed(_OFF, "the actor and the critic need a backward pass to be trained")),
    (
        [f"{ACTOR}.fsdp_config.model_dtype"],
        Fixed(
            ("fp32", "float32"),
            "small updates would be lost to rounding in lower-precision weights",
            "Remove the key; forward and backward passes already run in bf16",
        ),
    ),
    # Models and adapters
    (
        [*under((ACTOR, ROLLOUT, *ENGINES), "qat.enable"), f"{ROLLOUT}.quantization"],
        Fixed(_OFF, "the rollout server and the trainer both load the base model as it is stored"),
    ),
    (under((ROLLOUT, *MODELS), "mtp.enable"), Fixed(_OFF, "multi-token prediction does not support LoRA adapters")),
    (
        under(MODELS, "target_parameters"),
        Fixed(_OFF, "LoRA adapters are applied only to linear layers", "Use target_modules"),
    ),
    (under(MODEL, "lora.adapter_path lora_adapter_path"), Fixed(_OFF, "each policy has its own adapter", _OWN_ADAPTER)),
    (
        ["critic.model.lora_adapter_path"],
        Fixed(_OFF, "the critic is initialized from a model, and not from an adapter", "Set critic.model.path"),
    ),
    ([f"{MODEL}.lora.rank"], Fixed((0,), "this key is for the Megatron backend", f"Set {MODEL}.lora_rank")),
    ([f"{MODEL}.lora.merge"], Fixed(_OFF, "several adapters cannot be merged into one base model")),
    # Sampling
    (
        [f"{ROLLOUT}.name"],
        Fixed(
            ("vllm", "embedded", "arena_vllm", "arena_embedded"),
            "verl-arena can sync several LoRA adapters to no other engine",
            "Use vllm",
        ),
    ),
    (
        [f"{ROLLOUT}.calculate_log_probs"],
        Fixed((True,), "the rollout server's log-probs are checked against the trainer's"),
    ),
    (
        [f"{ROLLOUT}.logprobs_mode"],
        Fixed(
            ("processed_logprobs",), "the rollout server's log-probs must include the temperature, as the trainer's do"
        ),
    ),
    ([f"{ROLLOUT}.do_sample"], Fixed((True,), "greedy decoding would make all of a group's answers identical")),
    ([f"{ROLLOUT}.ignore_eos"], Fixed(_OFF, "an answer must stop at its end token before the next role reads it")),
    ([f"{ROLLOUT}.repetition_penalty"], Fixed((None, 1), "the trainer's log-probs would not include the penalty")),
    ([f"{ROLLOUT}.enable_rollout_routing_replay"], Fixed(_OFF, "the expert routing of rollouts is not recorded")),
    ([f"{ROLLOUT}.disaggregation.enabled"], Fixed(_OFF, "a single engine must hold all of a model's adapters")),
    (
        [f"{ROLLOUT}.checkpoint_engine.backend"],
        Fixed(("naive",), "verl's checkpoint engines transfer only one set of weights"),
    ),
    (
        [f"{ROLLOUT}.pipeline_model_parallel_size"],
        Fixed((1,), "verl implements it for none of its rollout engines", "Use tensor_model_parallel_size"),
    ),
]
FIXED = {key: rule for keys, rule in _BY_RULE for key in keys}

TIED = {
    f"{ROLLOUT}.prompt_length": "data.max_prompt_length",
    f"{ROLLOUT}.response_length": "data.max_response_length",
    f"{ROLLOUT}.log_prob_use_dynamic_bsz": f"{ACTOR}.use_dynamic_bsz",
    # The critic is updated once a step.
    "critic.ppo_mini_batch_size": "data.train_batch_size",
}
"""Each of these keys must equal another key, which is the one that verl-arena reads."""

VERLS_TRAINERS = ("sync", "colocate_async", "separate_async")
OTHER_TRAINER = Fixed(
    (), "verl's own trainers hold one policy", "To overlap rollouts with the update, set arena.off_policy_steps=1"
)
"""The rule for a `trainer.v1.trainer_mode` in `VERLS_TRAINERS`."""

ESTIMATORS = {
    "remax": "a greedy baseline answer",
    "gdpo": "several rewards a row",
    "optimal_token_baseline": "per-token statistics",
    "tir_optimal_token_baseline": "per-token statistics",
}
"""The unsupported advantage estimators, each with the input that it needs and that turns do not provide."""
