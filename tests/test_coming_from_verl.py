"""A job written for plain verl, up to the point where Ray would start."""

import ast
import asyncio
import inspect
import json
import random
import re

import pytest
import torch
from omegaconf import OmegaConf
from transformers import AutoTokenizer
from verl.utils.reward_score import default_compute_score

from tests import verl_jobs
from tests.e2e.runs import TOY, write_problems
from tests.support import add_checkpoint, open_config, scripted_arena, train
from tests.verl_config import plain
from verl_arena import ArenaError, Problem
from verl_arena.errors import Refusals
from verl_arena.hydra_config.compose import compose
from verl_arena.hydra_config.plain import flatten
from verl_arena.hydra_config.settings import loop_settings_of, settings_of
from verl_arena.plugins.instance_config import instance_config, instances_in
from verl_arena.plugins.launch.header import rate_warnings
from verl_arena.plugins.launch.keys import notes_on_keys
from verl_arena.plugins.launch.keys.paths import ACTOR, MODEL, ROLLOUT
from verl_arena.plugins.launch.preflight import prepare
from verl_arena.plugins.resources import Needs
from verl_arena.plugins.trainer.options import UpdateOptions
from verl_arena.results.change import changes_of
from verl_arena.rollout.verl_sources import SOURCES, kind_of
from verl_arena.tools.main import main


@pytest.fixture
def job(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    return lambda name, *more: compose([*verl_jobs.overrides(name, tiny, tmp_path), *more])


def header(config):
    return "\n".join(prepare(config).header)


def test_the_recipe_has_verls_defaults_but_for_these():
    verls, ours = flatten(plain()), flatten(plain("+recipe=verl", "hardware=gpu"))
    assert {key for key in verls if ours.get(key, verls[key]) != verls[key]} == set(
        f"""
        data.train_files data.val_files reward.num_workers transfer_queue.backend.SimpleStorage.num_data_storage_units
        trainer.project_name trainer.experiment_name trainer.default_local_dir trainer.logger trainer.n_gpus_per_node
        trainer.v1.trainer_mode {ACTOR}.strategy {ACTOR}.use_dynamic_bsz {ACTOR}.ppo_max_token_len_per_gpu
        {ACTOR}.optim.clip_grad {ACTOR}.entropy_from_logits_with_chunking {ROLLOUT}.name {ROLLOUT}.load_format
        {ROLLOUT}.gpu_memory_utilization {ROLLOUT}.tensor_model_parallel_size
        critic.enable critic.strategy critic.ppo_epochs critic.ppo_mini_batch_size critic.ppo_max_token_len_per_gpu
        critic.model.path critic.model.trust_remote_code critic.model.use_remove_padding critic.optim.clip_grad
        critic.fsdp.seed critic.fsdp.ulysses_sequence_parallel_size
        """.split()
    )


@pytest.mark.parametrize("name", verl_jobs.JOBS)
def test_each_job_passes_on_gpus_with_no_warning_and_no_unknown_key(job, name):
    more = ["hardware=gpu", "trainer.n_gpus_per_node=8", f"{ROLLOUT}.name=vllm", "arena.gpu_memory=80"]
    config = job(name, *more, f"{ROLLOUT}.tensor_model_parallel_size=2", "data.train_batch_size=8")
    printed = "\n".join(prepare(config, elsewhere=True).header)
    assert printed.startswith("verl-arena  recipe=verl  hardware=gpu\n") and "runs/verl\n" in printed
    assert "warning" not in printed and "not a key" not in printed
    assert (config.actor_rollout_ref.actor.strategy, config.reward.num_workers) == ("fsdp2", 0)


def test_the_prompt_is_the_rows_own_chat(job, tiny):
    plan = prepare(job("dapo"))
    tokenizer = AutoTokenizer.from_pretrained(tiny)
    (episode,) = train(scripted_arena(lambda *_: "x", plan.arena.settings, tokenizer=tokenizer), plan.train[0])
    text = tokenizer.apply_chat_template(
        [{"role": "user", "content": "Problem a00?"}], None, add_generation_prompt=True, tokenize=False
    )
    assert episode.final.prompt_ids == tokenizer.encode(text, add_special_tokens=False)
    assert (plan.train[0].answer, plan.train[0].source) == ("7", "math_dapo")


def test_the_dapo_job_pays_what_verls_manager_pays(job):
    config, rng = job("dapo", f"+{verl_jobs.BUFFER}.penalty_factor=0.7"), random.Random(0)
    answers = ["." * rng.randrange(16) + rng.choice(["Answer: 7", "Answer: 8", "7"]) for _ in range(60)]
    arena = scripted_arena(lambda policy, prompt, seed: answers[seed % 60], settings_of(config))
    turns = [episode.final for episode in train(arena, Problem("?", "7", source="math_dapo"), samples=60)]
    expected = verl_jobs.dapo_rewards(config, arena.chat.tokenizer, [("math_dapo", "7", turn.ids) for turn in turns])
    assert [turn.reward for turn in turns] == pytest.approx(expected) and len(set(expected)) > 10


def test_our_table_of_sources_is_verls():
    tests = (
        node.test for node in ast.walk(ast.parse(inspect.getsource(default_compute_score))) if isinstance(node, ast.If)
    )
    named = {node.value for test in tests for node in ast.walk(test) if isinstance(node, ast.Constant)}
    assert named == {"aime", *(source for sources in SOURCES.values() for source in sources)}
    assert (kind_of("aime2025"), kind_of("mine")) == ("math", None)


@pytest.fixture
def mixed(job, tmp_path):
    golds = {"openai/gsm8k": "7", "lighteval/MATH": "x^2", "searchR1_nq": {"target": ["Paris"]}, "aime24": "204"}
    rows = (
        {"data_source": source, "prompt": f"{source}?", "reward_model": {"ground_truth": gold}}
        for source, gold in golds.items()
    )
    (tmp_path / "mixed.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return lambda *more: job("lora", "data.train_files=mixed.jsonl", "data.val_files=mixed.jsonl", *more)


def test_the_header_names_each_sources_function_and_says_where_ours_takes_the_place_of_verls(mixed):
    printed = header(mixed("arena.reward.name=math", "+arena.reward.by_source.aime24=verl"))
    assert (
        "graded by   the built-in math reward: openai/gsm8k, lighteval/MATH\n"
        "graded by   the built-in qa reward: searchR1_nq" in printed
    )
    assert "graded by   verl's own scorers: aime24" in printed
    assert (
        "verl has scorers of its own for openai/gsm8k, lighteval/MATH, searchR1_nq. arena.reward.name=verl" in printed
    )
    assert "8 of 8 ground truths are rewarded, and no empty answers are rewarded" in header(mixed())
    assert "the built-in qa reward: openai/gsm8k" in header(mixed("arena.reward.name=qa"))


@pytest.mark.parametrize(
    ("source", "message"), [("taco", "with no sandbox.*by_source.taco=code"), ("mine", "no scorer for .*'mine'")]
)
def test_verls_scorers_refuse_a_source_that_they_lack_or_would_run_unguarded(job, tmp_path, source, message):
    with pytest.raises(ArenaError, match=message):
        prepare(job("lora", f"data.train_files={verl_jobs.write_rows(tmp_path / 'c.parquet', 8, source)}"))


def test_a_key_that_verl_has_moved_counts_at_its_new_place_and_a_credential_in_it_is_sealed(job, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", "correct-horse-battery-staple")
    old = [f"custom_reward_function.path={TOY / 'toy.py'}", "custom_reward_function.name=coin_with_keys"]
    config = job("lora", *old, "+custom_reward_function.reward_kwargs.phrase=${oc.env:JUDGE_KEY}")
    assert settings_of(config).custom_reward["reward_kwargs"] == {"phrase": "correct-horse-battery-staple"}
    sections = (OmegaConf.to_yaml(config[name], resolve=True) for name in ("reward", "custom_reward_function"))
    assert "correct-horse" not in "".join(sections)
    with pytest.raises(ArenaError, match="old name of reward.custom_reward_function.name"):
        job("lora", *old, "reward.custom_reward_function.name=coin")


def test_a_key_of_a_feature_that_is_off_gets_a_note():
    keys = ["+data.gen_batch_size=9", "algorithm.filter_groups.metric=acc", "+reward.reward_kwargs.max_resp_len=9"]
    assert list(notes_on_keys(compose(["+recipe=grpo", "hardware=cpu", *keys, "reward_model.model.path=x"]))) == [
        "data.gen_batch_size, algorithm.filter_groups.metric have no effect: "
        "that needs algorithm.filter_groups.enable=true",
        "reward.reward_model.model_path has no effect: that needs reward.reward_model.enable=true",
        "reward.reward_kwargs.max_resp_len has no effect: that needs reward.reward_manager.name=dapo",
    ]


def test_a_reward_function_without_its_path_gets_a_note():
    own = "reward.custom_reward_function"
    keys = ["+recipe=grpo", "hardware=cpu", f"{own}.name=judge", f"+{own}.reward_kwargs.strict=true"]
    assert list(notes_on_keys(compose(keys))) == [
        f"{own}.name, {own}.reward_kwargs.strict have no effect: that needs {own}.path"
    ]
    assert not list(notes_on_keys(compose([*keys, f"{own}.path=pkg://verl_arena.reward_fns.math"])))


def test_every_refusal_is_listed_at_once(job):
    wrong = {
        f"{ROLLOUT}.name=sglang": "no other engine. Use vllm.",
        "algorithm.kl_ctrl.type=adaptive": "Set arena.policies.NAME.actor.kl_loss_coef.",
        f"{ACTOR}.ppo_mini_batch_size=3": "must be a multiple of",
        "algorithm.adv_estimator=remax": "Use grpo or rloo.",
        f"{ACTOR}.kl_loss_type=k4": "'k4' is not one of",
        "arena.credit.name=sharde": "Did you mean 'shared'?",
        "arena.workflow={path:gone.py,name:f}": "gone.py",
        "data.max_response_length=2000": "the model's 1024 positions",
    }
    with pytest.raises(ArenaError) as refused:
        prepare(job("lora", *wrong))
    first, *items = str(refused.value).split("\n  - ")
    assert first == "there are several errors:" and len(items) == len(wrong)
    assert all(any(text in item for item in items) for text in wrong.values())


def test_a_fault_of_ours_shows_unless_something_was_refused_before_it():
    with pytest.raises(KeyError), Refusals() as refusals, refusals.noted():
        raise KeyError
    with pytest.raises(ArenaError, match="^first$"), Refusals() as refusals:
        refusals.add("first")
        raise KeyError


@pytest.mark.parametrize(
    ("name", "override", "message"),
    [
        ("dapo", f"+{verl_jobs.BUFFER}.len=25", "len=25 must be from 1 to 24"),
        ("dapo", f"{verl_jobs.BUFFER}.lenght=2", "overlong_buffer_cfg.lenght: unknown key"),
        ("dapo", "++data.gen_batch_size=0", "data.gen_batch_size"),
        ("dapo", f"{ROLLOUT}.n=1 algorithm.adv_estimator=gae", "filter_groups compares a problem's answers"),
        ("dapo", "arena.data.columns.text=other", "data.prompt_key=chat and arena.data.columns.text=other differ"),
        ("lora", "+arena.roles.solver.advantage=moving", "'moving' is not one of pass_through, moving_baseline"),
        ("lora", "+arena.roles.solver.advantage=rloo algorithm.adv_estimator=gae", "no role has an estimator"),
        ("lora", f"+arena.roles.solver.advantage=rloo {ROLLOUT}.n=1", "solver.advantage=rloo compares"),
        ("lora", "+arena.roles.referee={judge:true,loss_weight:2}", "is a judge, which is not trained"),
        ("lora", "+arena.policies.a.actor.kl_coef=1", "actor.kl_coef: unknown key. Did you mean 'kl_loss_coef'"),
        ("reward model", "reward.reward_model.model_path=null", "model_path must name the model"),
        ("reward model", "reward.reward_model.model_path=${actor_rollout_ref.model.path}", "is a Qwen3ForCausalLM"),
        ("reward model", "reward.reward_model.rollout.max_model_len=80", "add up to 88, and the reward model reads 80"),
        ("reward model", "reward.reward_model.enable_resource_pool=true", "reward.reward_model.nnodes"),
        ("reward model", f"reward.custom_reward_function.path={TOY / 'toy.py'}", "nothing would use"),
        ("reward model", "arena.credit.success_only=true", "success_only needs answers that are correct or wrong"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(job, name, override, message):
    with pytest.raises(ArenaError, match=re.escape(message)):
        prepare(job(name, *override.split()))


def test_a_role_that_needs_no_group_trains_on_one_answer_a_problem(job):
    printed = header(job("lora", "+arena.roles.solver.advantage=moving_baseline", f"{ROLLOUT}.n=1"))
    assert "role        solver: advantage estimator moving_baseline" in printed


def warnings_of(config):
    settings = settings_of(config)
    return rate_warnings(settings, loop_settings_of(config, settings))


def test_a_rate_for_the_other_kind_of_training_gets_a_warning(job):
    assert "lr=1e-06 is a learning rate for full fine-tuning" in header(job("lora", f"{ACTOR}.optim.lr=1e-6"))
    (warning,) = warnings_of(job("grpo", "+arena.policies.a.lr=1e-4"))
    assert "arena.policies.a.lr=0.0001 is a learning rate for LoRA" in warning
    assert warnings_of(compose(["+recipe=scope", "hardware=cpu", "scale=full"])) == []


def test_a_policys_own_keys_decide_its_passes_and_its_loss(job):
    own = "a:{actor:{kl_loss_coef:0,clip_ratio:0.3,clip_ratio_high:0.4}},b:{actor:{entropy_coeff:0.1,grad_clip:5}}"
    config = job("lora", f"+arena.policies={{{own}}}", f"{ACTOR}.grad_clip=2")
    a, b = (UpdateOptions.from_config(config, policy) for policy in "ab")
    assert (a.needs_reference, a.needs_entropy, a.skips_samples) == (False, False, True)
    assert (b.needs_reference, b.needs_entropy, b.skips_samples) == (True, True, False)
    keys = ("clip_ratio_low", "clip_ratio_high", "kl_loss_coef", "grad_clip")
    assert [[options.loss[key] for key in keys] for options in (a, b)] == [[0.3, 0.4, 0, 2], [0.2, 0.2, 0.001, 5]]


def test_a_forks_header_names_its_parent_and_what_differs_from_it_at_that_step(job, tiny):
    parent = open_config(job("lora"))
    checkpoint = add_checkpoint(parent, tiny, 1, "a")
    open_config(job("lora", f"{ROLLOUT}.temperature=0.5"))
    fork = ["trainer.experiment_name=fork", "trainer.resume_mode=resume_path", f"trainer.resume_from_path={checkpoint}"]
    changed = header(job("lora", *fork, f"{ACTOR}.optim.lr=1e-4", "+arena.roles.solver.loss_weight=2"))
    assert changed.partition("forked from ")[2].partition("\nnote")[0].split("\n            ") == [
        f"{parent.run.path} after step 1",
        f"{ACTOR}.optim.lr was 3e-06 and is now 0.0001",
        "arena.roles.solver.loss_weight was null and is now 2",
    ]
    assert "max_resp_len was null and is now 9" in header(job("lora", *fork, "+reward.reward_kwargs.max_resp_len=9"))
    assert "no setting differs" in header(job("lora", *fork))
    parent.run.config.unlink()
    assert "what differs is unknown" in header(job("lora", *fork))


def test_a_reward_model_is_placed_like_a_frozen_model_and_verl_starts_none(job):
    own = [f"reward.reward_model.{item}" for item in ("enable_resource_pool=true", "n_gpus_per_node=4", "nnodes=2")]
    gpus = ["hardware=gpu", "trainer.n_gpus_per_node=2", "arena.gpu_memory=80"]
    for more, pools in ([], [(1, 2, 2)]), (own, [(1, 2, 1), (2, 4, 1)]):
        config = job("reward model", *gpus, *more)
        settings = prepare(config, elsewhere=True).arena.settings
        assert [(pool.nodes, pool.gpus_a_node, len(pool.sampled)) for pool in Needs.of(config, settings).pools] == pools
        configs = [instance_config(config, instance) for instance in instances_in(config, settings)]
        assert [each.actor_rollout_ref.rollout.name for each in configs] == ["arena_vllm", "arena_vllm_scorer"]
        assert not any(each.reward.reward_model.enable for each in configs)


def scored_by_model(config, said):
    return scripted_arena(lambda *_: said, settings_of(config))


def test_a_role_may_have_the_reward_model_while_a_function_grades_the_team(job, tmp_path):
    own = ["+arena.roles.solver.reward={name:reward_model,weight:0.25}", "+arena.roles.solver.system=Be brief."]
    arena = scored_by_model(job("reward model", *own), "#### 7")
    (episode,) = train(arena, Problem("?", "7", source="openai/gsm8k"))
    (score,) = verl_jobs.plain_scores(tmp_path / "scorer", [[*episode.final.messages, episode.final.message]])
    assert episode.grade.correct and episode.final.parts == pytest.approx({"score": 0.75, "own": 0.25 * score})


def test_an_answer_cannot_end_its_turn_for_the_reward_model_and_one_beyond_its_length_is_left_out(job):
    arena = scored_by_model(job("reward model"), "")
    model, read = arena.grader.reward_model, []

    async def score(ids):
        read.append(ids)
        return 0.0

    model.scorer.score, end = score, model.chat.end_id
    for text in ("fine", f"fine{model.chat.tokenizer.decode([end])}"):
        asyncio.run(model.grade(Problem("?"), text))
    assert read[0].count(end) == read[1].count(end)
    with pytest.raises(ArenaError, match="of the reward model's tokens, and it reads 176"):
        asyncio.run(model.grade(Problem("?"), "x" * 200))


def test_a_reward_models_run_needs_no_gold_and_is_measured_by_its_score(job, tiny, tmp_path, capsys):
    (tmp_path / "plain.jsonl").write_text("".join(f'{{"prompt": "Say {n}"}}\n' for n in range(8)))
    files = ["data.train_files=plain.jsonl", f"data.val_files={write_problems(tmp_path / 'golds.jsonl', 3)}"]
    config = job("reward model", *files, f"{MODEL}.lora_rank=4", f"{MODEL}.lora_alpha=12")
    plan = open_config(config)
    assert (plan.train[0].answer, plan.val[0].answer) == (None, 1)
    add_checkpoint(plan, tiny, 1, "a")
    main(["eval", str(plan.run.path), "--against", "base", "--output", "scores.json"])
    assert "untrained base: score " in (printed := capsys.readouterr().out) and "pass@1" not in printed

    for step, said in enumerate(("one", "two")):
        arena = scored_by_model(config, said)
        episodes = [asyncio.run(arena.validate(problem, 1, {"solver": "a"}))[0] for problem in plan.val]
        plan.run.write_episodes("val", step, episodes)
    assert [change.measure.key for change in changes_of(plan.run)] == ["score"]
