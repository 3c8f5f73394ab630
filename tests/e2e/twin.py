"""Each shipped recipe at its paper scale, cut down in size alone: the loss and the layout stay as on a GPU."""

from tests.e2e import baselines
from tests.e2e.runs import TOY

SIZES = [
    "scale=paper",
    "data.train_batch_size=2",
    "data.max_prompt_length=900",
    "data.val_files=null",
    "trainer.val_before_train=false",
    "trainer.test_freq=-1",
    "actor_rollout_ref.rollout.agent.num_workers=1",
    f"++actor_rollout_ref.rollout.engine_kwargs.vllm.kv_cache_memory_bytes={2**26}",
    # Room for the longest turn and no more, so that a step is several passes.
    "actor_rollout_ref.actor.ppo_max_token_len_per_gpu=1028",
]

_OWN_SIZES = {
    "cofi_routing": ["arena.recipe.router.warmup=0"],
    "shapley": ["arena.credit.blame.resamples=1"],
    "scope_frozen_challenger": [],
    "scope_given_tasks": [f"arena.recipe.tasks={TOY / 'fact_tasks.jsonl'}"],
}


def on_problems(recipe, model, problems, folder=None):
    """A step for each policy on a random model, with a reward that it earns about half the time."""
    inputs = {
        "distill": lambda: [baselines.teacher(model, folder / "teacher")],
        "distill_team": lambda: [baselines.team(folder / "team.jsonl")],
        "r_zero": lambda: [*baselines.r_zero(1, 1), "trainer.total_training_steps=2"],
    }
    return [
        f"+recipe={recipe}",
        *SIZES,
        *_OWN_SIZES.get(recipe, ()),
        f"actor_rollout_ref.model.path={model}",
        f"data.train_files={problems}",
        f"reward.custom_reward_function={{path:{TOY / 'toy.py'},name:coin}}",
        "arena.reward.range=[-1,1]",
        "arena.data.held_out=0",
        "data.max_response_length=6",
        "actor_rollout_ref.rollout.n=5",
        "trainer.total_training_steps=1",
        *inputs.get(recipe, list)(),
    ]


def on_game(recipe, model):
    """One step on a random model, which needs its moves listed."""
    listed = {"textarena": ["arena.recipe.game=KuhnPoker-v0", "arena.recipe.moves='.(?:check|bet|call|fold)]'"]}
    return [
        f"+recipe={recipe}",
        *SIZES,
        *listed.get(recipe, ()),
        f"actor_rollout_ref.model.path={model}",
        "data.max_prompt_length=3000",
        "data.max_response_length=24",
        "actor_rollout_ref.actor.ppo_max_token_len_per_gpu=3024",
        "actor_rollout_ref.actor.optim.lr=1e-4",
        "algorithm.norm_adv_by_std_in_grpo=false",
        "actor_rollout_ref.rollout.n=3",
        "trainer.total_training_steps=1",
    ]


def on_facts(recipe, testbed):
    """A step of each of SCOPE's phases, on the model and in the prompts of `benchmarks.facts`."""
    return [
        f"+recipe={recipe}",
        *SIZES,
        f"actor_rollout_ref.model.path={testbed}/models/scope",
        f"data.train_files={testbed}/facts.jsonl",
        "data.max_response_length=124",
        "actor_rollout_ref.rollout.n=4",
        "arena.recipe={iterations:1,held_out:1,retrieval:{top_k:1},solver:{steps:1,batch:2},challenger:{attempts:2}}",
        "arena.recipe.pool={candidates:2,attempts:2}",
        *_OWN_SIZES.get(recipe, ["arena.recipe.challenger.steps=1"]),
        "arena.recipe.prompts.entities='E{task}'",
        "arena.recipe.prompts.grounded='G{passage}|{task}'",
        "arena.recipe.prompts.rubric='R{passage}|{task}'",
        "arena.recipe.prompts.criterion='{answer}|{criterion}'",
        "++arena.recipe.prompts={searches_left:'',last_search:''}",
        "++arena.roles.challenger={prompt:'{passage}',tool_prompt:''}",
        "++arena.roles.solver={prompt:'{input}',tool_prompt:''}",
    ]
