"""Config errors, hardware choice and resuming: all that happens before Ray starts."""

import json
import re
from pathlib import Path

import pytest
import torch
from omegaconf import OmegaConf
from verl.utils.config import omega_conf_to_dataclass, validate_config

from tests.e2e.runs import RECIPES, start, write_problems
from tests.support import add_checkpoint, open_config
from verl_arena import ArenaError
from verl_arena.credit.pipeline import Crediting
from verl_arena.hydra_config.compose import compose
from verl_arena.hydra_config.settings import loop_settings_of, settings_of
from verl_arena.plugins.launch.hardware import configure_backends
from verl_arena.plugins.launch.header import rate_warnings
from verl_arena.plugins.launch.keys.paths import ACTOR, MODEL, ROLLOUT
from verl_arena.plugins.launch.keys.refused import FIXED, TIED
from verl_arena.plugins.launch.memory import take_asked
from verl_arena.plugins.launch.opening import open_run
from verl_arena.plugins.launch.preflight import prepare
from verl_arena.plugins.launch.refusals import POSITIVE, refuse_unsupported, refuse_verls_keys
from verl_arena.recipe import load_recipe
from verl_arena.storage import checkpoint
from verl_arena.utils import versions


@pytest.fixture
def config(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    write_problems(tmp_path / "problems.jsonl", 30)
    return lambda *more: compose(
        ["+recipe=agon", f"actor_rollout_ref.model.path={tiny}", "data.train_files=problems.jsonl", *more]
    )


@pytest.fixture(scope="module")
def with_critic(tiny):
    config = compose(["+recipe=agon", "hardware=cpu", f"{MODEL}.path={tiny}", "algorithm.adv_estimator=gae"])
    prepare(config.copy())
    return config


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize(("hardware", "scale"), [("cpu", "demo"), ("gpu", "paper")])
def test_every_shipped_config_passes_our_checks_and_verls_at_an_equal_budget(recipe, hardware, scale):
    more = ["trainer.n_gpus_per_node=2", *(["data.train_files=documents"] if recipe.startswith("scope") else [])]
    more += ["arena.recipe.tasks=tasks.jsonl"] if recipe == "scope_given_tasks" else []
    more += ["arena.recipe.team=runs/team"] if recipe == "distill_team" else []
    config = compose([f"+recipe={recipe}", f"hardware={hardware}", f"scale={scale}", *more])
    take_asked(config)
    settings = settings_of(config)
    refuse_verls_keys(config)
    refuse_unsupported(config, settings)
    assert rate_warnings(settings, loop_settings_of(config, settings)) == []
    Crediting(settings, load_recipe(settings).credit)
    if recipe.startswith(("agon", "grpo")):
        assert config.actor_rollout_ref.rollout.n * len(settings.roles) == 16
    configure_backends(config, settings)
    config.actor_rollout_ref.actor.optim.lr_scheduler_type = "constant"
    validate_config(config, use_reference_policy=False, use_critic=False)
    omega_conf_to_dataclass(config.actor_rollout_ref.rollout)


@pytest.mark.parametrize(
    ("gpus", "overrides", "expected"),
    [
        (0, [], ("cpu", "demo", 1)),
        (4, [], ("gpu", "paper", 4)),
        (4, ["hardware=cpu"], ("cpu", "demo", 1)),
        (4, ["scale=demo"], ("gpu", "demo", 4)),
    ],
)
def test_hardware_and_scale_follow_the_machine(gpus, overrides, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    config = compose(["+recipe=agon", *overrides])
    choices = config.hydra.runtime.choices
    assert (choices.hardware, choices.scale, config.trainer.n_gpus_per_node) == expected
    assert choices["scale/agon"] == choices.scale


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("+arena.sead=1", "arena.sead: unknown key. Did you mean 'seed'?"),
        (
            "+arena.roles.drafter.temprature=1",
            "arena.roles.drafter.temprature: unknown key. Did you mean 'temperature'",
        ),
        ("+arena.recipe.weights.bonus=1", "arena.recipe.weights.bonus: unknown key"),
        ("+arena.credit.nmae=shared", "arena.credit.nmae: unknown key"),
        ("arena.recipe.hide=nothing", "arena.recipe.hide"),
        ("arena.credit.name=sharde", "Did you mean 'shared'?"),
        ("arena.reward.name=maths", "Did you mean 'math'?"),
        ("arena.roles.drafter.policy=c", "unknown policy 'c'"),
        ("arena.policies.b.init_std=big", "arena.policies.b.init_std"),
        ("+arena.policies.b.adapter=gone", "gone"),
        ("arena.workflow={path:gone.py,name:f}", "gone.py"),
        ("reward.custom_reward_function.path=gone.py", "reward.custom_reward_function.path: no such file"),
        ("data.val_files=gone.jsonl", "gone.jsonl"),
        ("actor_rollout_ref.model.path=/no/model", "actor_rollout_ref.model.path"),
        ("data.train_batch_size=64", "27 problems to train on are fewer than data.train_batch_size=64"),
        ("data.max_prompt_length=20", "data.filter_overlong_prompts"),
        ("data.max_response_length=900", "the model's 1024 positions"),
        ("algorithm.adv_estimator=remax", "it needs a greedy baseline"),
        ("algorithm.adv_estimator=rlo", "Did you mean 'rloo'?"),
        ("reward.reward_manager.name=prime", "reward.reward_manager.name=prime is not supported"),
        ("actor_rollout_ref.actor.fsdp_config.model_dtype=bf16", "model_dtype=bf16 is not supported"),
        (f"{ROLLOUT}.temperature=0", "temperature must be above 0"),
        (f"{ROLLOUT}.n=1", f"{ROLLOUT}.n to 2 or more"),
        ("algorithm.adv_estimator=gae critic.enable=false", "needs the critic"),
        ("trainer.nnodes=2", "names a cluster"),
        ("+ray_kwargs.ray_init.address=auto", "names a cluster"),
        ("hardware=gpu", "torch sees no GPU"),
        ("trainer.resume_mode=resume_path", "resume_from_path"),
        ("trainer.resume_mode=always", "choose auto, disable or resume_path"),
        ("trainer.resume_mode=resume_path trainer.resume_from_path=gone", "not a complete verl-arena checkpoint"),
        ("trainer.v1.trainer_mode=sync", "verl's own trainers hold one policy"),
        ("hardware=cpu trainer.nnodes=2 +ray_kwargs.ray_init.address=local", "the Ray address is `local`"),
        ("ray_kwargs.ray_init.num_cpus=1", "would leave the run waiting"),
        ("data.train_files=null", "data.train_files is not set"),
        (f"{ACTOR}.ppo_mini_batch_size=3", "must be a multiple of"),
        (f"{ACTOR}.optim.lr_scheduler_type=steps", "lr_scheduler_type: 'steps' is not one of"),
        (f"{ACTOR}.optim.lr_scheduler_type=null", "lr_scheduler_type: 'None' is not one of"),
        ("+arena.policies.a.schedule=steps", "arena.policies.a.schedule: 'steps' is not one of"),
        (
            f"{MODEL}.use_fused_kernels=true {ACTOR}.ulysses_sequence_parallel_size=2 "
            "+arena.roles.drafter.temperature=2",
            "one temperature for all roles",
        ),
        (f"{ROLLOUT}.load_format=dummy", "a sampler loads its own base"),
        (f"{ROLLOUT}.gpu_memory_utilization=0", "gpu_memory_utilization must be in (0, 1]"),
        (f"{ROLLOUT}.tensor_model_parallel_size=2", f"tensor_model_parallel_size=2 needs {ROLLOUT}.name=vllm"),
        (f"{ROLLOUT}.data_parallel_size=2", f"data_parallel_size=2 needs {ROLLOUT}.name=vllm"),
        (f"{ROLLOUT}.expert_parallel_size=2", f"expert_parallel_size=2 needs {ROLLOUT}.name=vllm"),
        (f"{ROLLOUT}.name=vllm {ROLLOUT}.tensor_model_parallel_size=2", "GPUs for the run, 1"),
        (f"{ROLLOUT}.top_p=0", "top_p must be in (0, 1]"),
        ("algorithm.adv_estimator=gdpo", "it needs several rewards a row"),
        ("algorithm.adv_estimator=optimal_token_baseline", "it needs per-token statistics"),
        ("algorithm.adv_estimator=tir_optimal_token_baseline", "it needs per-token statistics"),
        ("algorithm.adv_estimator=gae critic.model.use_liger=true", "use_liger=true needs FlashAttention"),
        ("arena.roles.drafter=null arena.roles.challenger=null", "arena.roles is empty"),
        ("arena.roles.drafter.policy=base arena.roles.challenger.policy=base", "there is nothing to train"),
        ("arena.roles.drafter.policy=null", "arena.roles.drafter.policy is missing"),
        ("arena.roles.drafter.policy=../a", "'../a' names a folder"),
        ("+arena.roles.drafter.max_tokens=9999", "max_tokens must be from 1 to data.max_response_length"),
        ("++arena.roles.drafter.stop=['']", "stop holds an empty string"),
        ("+arena.roles.choose.policy=a", "must be a Python identifier"),
        ("+arena.roles.referee={judge:true,policy:a}", "is never trained"),
        ("+arena.policies.base.lr=1", "that name is taken by the frozen model"),
        ("arena.recipe.name=pathlib.Path", "is not a subclass of verl_arena.Recipe"),
        ("arena.credit.name=os.getcwd", "must be defined with `async def`"),
        ("arena.credit.std_floor=-1", "arena.credit.std_floor"),
        ("arena.credit.blame={judge:{role:drafter}}", "needs `judge: true`"),
        ("arena.credit.blame={judge:{name:os.getcwd}}", "must be a function of (problem, turns)"),
        ("+arena.reward.options.maths={}", "arena.reward.options: 'maths' is not one of math, code"),
    ],
)
def test_a_wrong_config_is_refused_by_name_and_nothing_is_written(config, override, message):
    with pytest.raises(ArenaError, match=re.escape(message)):
        prepare(config(*override.split()))
    assert not Path("runs").exists()


@pytest.mark.parametrize("key", [*FIXED, *TIED])
def test_another_value_of_each_refused_key_stops_the_start(with_critic, key):
    changed = with_critic.copy()
    OmegaConf.update(changed, key, 7, force_add=True)
    # Some keys are references to others, and either name serves.
    with pytest.raises(ArenaError, match=re.escape(f"{key.rpartition('.')[2]}=7 is not supported: ")):
        prepare(changed)


@pytest.mark.parametrize("key", POSITIVE)
def test_a_count_of_zero_stops_the_start(with_critic, key):
    changed = with_critic.copy()
    changed.critic.enable = False
    OmegaConf.update(changed, key, 0)
    with pytest.raises(ArenaError, match=re.escape(f"{key} must be a whole number above 0, not 0")):
        prepare(changed)


def test_the_command_refuses_before_ray_starts(tmp_path):
    done = start(tmp_path, "+recipe=agon", "+arena.sead=1", check=False, env={"RAY_TMPDIR": str(tmp_path)})
    assert (done.returncode, list(tmp_path.iterdir())) == (1, [])
    assert done.stderr.splitlines()[-1] == "verl-arena: arena.sead: unknown key. Did you mean 'seed'?"


def test_without_a_validation_file_a_seeded_tenth_is_held_out(config):
    plan = open_config(config())
    assert plan.header[0].endswith("hardware=cpu (no GPU found)  scale=demo")
    assert (len(plan.train), len(plan.val)) == (27, 3) and not {p.id for p in plan.train} & {p.id for p in plan.val}
    assert plan.run.read_problems("val") == plan.val == prepare(config()).val != prepare(config("arena.seed=1")).val
    assert OmegaConf.load(plan.run.config).arena.seed == 42


def test_a_run_resumes_from_its_last_complete_checkpoint_and_sets_later_steps_aside(config, tiny):
    plan = open_config(config())
    add_checkpoint(plan, tiny, 2)
    (add_checkpoint(plan, tiny, 10) / "manifest.json").unlink()
    for step in (1, 2, 3):
        plan.run.append_metrics(step, {"x": 1.0})
    with plan.run.metrics.open("a") as file:
        file.write('{"step": 4, "x"')
    assert open_config(config()).step == 2
    assert [row["step"] for row in plan.run.read_metrics()] == [1, 2]
    assert (plan.run.path / "previous/1/global_step_10/policies/a").is_dir()
    assert open_config(config("trainer.resume_mode=disable")).step == 0
    assert not plan.run.checkpoints() and (plan.run.path / "previous/2/global_step_2/manifest.json").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"policies": "a"}, r"the policies \['a'\]"),
        ({"base": "other/model"}, "the base other/model"),
        ({"data": "0"}, "other problems"),
        ({"format": 99}, "from a newer verl-arena"),
    ],
)
def test_a_checkpoint_of_another_run_is_refused(config, tiny, change, message):
    folder = add_checkpoint(open_config(config()), tiny, 2, change.pop("policies", "ab"))
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | change))
    with pytest.raises(ArenaError, match=message):
        prepare(config())


def test_starting_again_never_loses_the_config_that_trained_a_checkpoint(config, tiny):
    plan = open_config(config("arena.recipe.hide=statement"))
    add_checkpoint(plan, tiny, 2)
    assert open_config(config("trainer.total_training_steps=2", "arena.recipe.hide=statement")).finished
    assert OmegaConf.load(plan.run.config).arena.recipe.hide == "statement"
    assert not open_config(config("trainer.total_training_steps=3")).finished
    assert OmegaConf.load(plan.run.path / "previous/config_until_step_2.yaml").arena.recipe.hide == "statement"


def test_a_finished_folder_is_not_passed_off_as_the_run_of_other_settings(config, tiny):
    add_checkpoint(open_config(config("arena.seed=1", "data.seed=0")), tiny, 4)
    assert prepare(config("arena.seed=1", "data.seed=0", "trainer.n_gpus_per_node=2", "trainer.save_freq=1")).finished
    with pytest.raises(ArenaError, match="finished run with other settings: arena.seed was 1 and is now 2. For a"):
        prepare(config("arena.seed=2", "data.seed=0"))
    longer = prepare(config("arena.seed=2", "data.seed=0", "trainer.total_training_steps=5"))
    assert longer.header[-1] == "note: arena.seed was 1 and is now 2"


def test_another_seed_is_named_also_where_it_changes_the_held_out_problems(config, tiny):
    add_checkpoint(open_config(config("arena.seed=1")), tiny, 4)
    with pytest.raises(ArenaError, match="arena.seed was 1 and is now 2"):
        prepare(config("arena.seed=2"))


def test_a_run_that_has_spent_its_budget_is_finished(config, tiny):
    plan = open_config(config("arena.token_budget=100"))
    add_checkpoint(plan, tiny, 1)
    for step in (1, 2):
        plan.run.append_metrics(step, {"count/tokens": 60})
    assert not prepare(config("arena.token_budget=100")).finished
    add_checkpoint(plan, tiny, 2)
    assert prepare(config("arena.token_budget=100")).finished
    assert not prepare(config("arena.token_budget=200")).finished


def test_a_critic_resumes_only_from_a_checkpoint_that_has_one(config, tiny):
    add_checkpoint(open_config(config()), tiny, 2)
    with pytest.raises(ArenaError, match="trained with no critic"):
        prepare(config("algorithm.adv_estimator=gae"))


def test_an_untested_verl_is_warned_of(config, monkeypatch):
    monkeypatch.setitem(versions.TESTED, "verl", ("0.1",))
    assert prepare(config()).header[-1].endswith("is untested; the tests run with 0.1")


def test_two_runs_cannot_share_a_folder(config):
    first = config()
    lock = open_run(prepare(first), first)
    with pytest.raises(ArenaError, match="Another run is using"):
        open_config(config())
    lock.release()


def test_old_checkpoints_go_only_once_a_new_one_is_whole(config, tiny, monkeypatch):
    plan = open_config(config())
    add_checkpoint(plan, tiny, 1, keep=1)
    add_checkpoint(plan, tiny, 2, keep=1)

    def full_disk(*args):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(checkpoint, "save_file", full_disk)
    with pytest.raises(ArenaError, match="No space left"):
        add_checkpoint(plan, tiny, 3, keep=1)
    assert [path.name for path in plan.run.path.glob("*global_step*")] == ["global_step_2"]
    assert plan.run.checkpoints() == [plan.run.checkpoint(2)]


@pytest.mark.parametrize(("more", "steps"), [((), 15), (("trainer.total_training_steps=2",), 2)])
def test_epochs_on_the_command_line_win_over_a_scales_steps(config, more, steps):
    made = config("trainer.total_epochs=3", "arena.data.held_out=10", "data.train_batch_size=4", *more)
    prepare(made)
    assert made.trainer.total_training_steps == steps
