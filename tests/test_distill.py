"""`+recipe=distill`: its teachers, its rewards, and verl's keys."""

import asyncio
import json
from dataclasses import replace

import pytest

from benchmarks.tiny_model import save_tiny_model
from tests.adapters import random_adapter
from tests.e2e.runs import peft_logprobs, write_problems
from tests.families import other_tokenizer
from tests.support import PROBLEM, shipped, train
from tests.test_loop import Run
from tests.test_token_rewards import recording
from verl_arena import ArenaError, Episode, Grade, Problem, Turn, read_episodes, write_lines
from verl_arena.hydra_config.compose import compose
from verl_arena.plugins.instance_config import sampler_config
from verl_arena.plugins.launch.preflight import prepare
from verl_arena.settings.instances import needed_instances
from verl_arena.storage.run_folder import RunFolder
from verl_arena.tools.main import main
from verl_arena.tools.samplers import embedded_sampler
from verl_arena.tools.targets import Target

LOSS, TEACHERS = "distillation.distillation_loss", "distillation.teacher_models"
AS_REWARDS = ["distillation.enabled=true", f"{LOSS}.loss_mode=k1", f"{LOSS}.use_policy_gradient=true"]


def two_tokens(policy, prompt, seed):
    return "ab"


def with_logprobs(arena, by_policy):
    async def logprobs(policy, prompt_ids, ids):
        return by_policy[policy][: len(ids)]

    arena.sampler.logprobs = logprobs
    return arena


@pytest.fixture
def small(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    problems = write_problems(tmp_path / "problems.jsonl", 20)
    return ["hardware=cpu", f"actor_rollout_ref.model.path={tiny}", f"data.train_files={problems}"]


@pytest.mark.parametrize(
    ("overrides", "token_rewards", "reward"),
    [
        ([], [0.5, -3], None),
        ([f"{LOSS}.distillation_loss_coef=0.1"], [0.5, -3], None),
        ([f"{LOSS}.loss_max_clamp=2"], [0.5, -2], None),
        ([f"{LOSS}.use_task_rewards=true", f"{LOSS}.distillation_loss_coef=0.5"], [0.25, -1.5], 0),
    ],
)
def test_a_token_earns_the_teachers_logprob_less_the_students(overrides, token_rewards, reward):
    arena = shipped("distill", two_tokens, *overrides)
    (episode,) = train(with_logprobs(arena, {"student": [-1, -1], "base:teacher": [-0.5, -4]}))
    assert (episode.final.token_rewards, episode.final.reward) == (token_rewards, reward)
    assert arena.recipe.learn(1, [episode]) == {"distill/kl": 1.25}


def test_the_kl_is_a_mean_over_tokens_in_training_and_validation(tmp_path):
    arena = shipped("distill", lambda policy, prompt, seed: "a" if "Question 0" in prompt else "abc")
    with_logprobs(arena, {"student": [0, 0, 0], "base:teacher": [-1, -2, -3]})
    run = Run(tmp_path, played=arena, total_steps=1, shuffle_seed=None, val_every=1).train()
    assert (run.column("distill/kl"), run.column("val/distill/kl")) == ([7 / 4], [1])
    assert (run.column("policy/student/turns"), run.column("policy/student/unscored_turns")) == ([4], [0])


@pytest.mark.parametrize(
    ("overrides", "teachers"),
    [
        ([], ["base:teacher"] * 2),
        (["arena.roles.teacher.policy=base"], ["base"] * 2),
        (["arena.roles.teacher.adapter=old"], ["adapter:teacher"] * 2),
        (["+arena.roles.coder={adapter:old,teaches:[code]}"], ["base:teacher", "adapter:coder"]),
        ([f"+{TEACHERS}.only={{key:code,model_path:x}}"], ["base:teacher"] * 2),
        (
            [f"+{TEACHERS}.t1={{key:math,model_path:x}}", f"+{TEACHERS}.t2={{key:code,model_path:y}}"],
            ["base:t1", "base:t2"],
        ),
    ],
)
def test_a_problems_source_picks_its_teacher_and_no_other_model_is_loaded(overrides, teachers):
    arena = shipped("distill", two_tokens, *overrides)
    asked = recording(arena)
    for source in ("math", "code"):
        train(arena, Problem("Say something.", source=source))
    assert [policy for policy, _ in asked if policy != "student"] == teachers
    models = {arena.settings.base_of(label) for label in ("student", *teachers)}
    assert {instance.name for instance in needed_instances(arena.settings, None)} == models


@pytest.mark.parametrize("teacher", ["model", "adapter", "base"])
def test_the_token_rewards_are_those_of_plain_transformers_at_any_temperature(small, tiny, tmp_path, teacher):
    other = save_tiny_model(tmp_path / "other", width=32, initializer_range=0.15)
    random_adapter(tiny, 1).save(tmp_path / "old")
    seat = {"model": f"model={other}", "adapter": f"adapter={tmp_path / 'old'}", "base": "policy=base"}[teacher]
    options = [f"arena.roles.teacher.{seat}", "actor_rollout_ref.rollout.temperature=0.7"]
    target = Target("", compose(["+recipe=distill", *small, *options]))
    arena = target.arena()
    frozen = [arena.settings.base_of(arena.settings.seating(0)["teacher"])]
    arena.sampler = embedded_sampler(arena, target, {"student": random_adapter(tiny, 2).fresh(0)}, frozen)
    for turn in (episode.final for episode in train(arena, samples=2)):
        weights = (other, None) if teacher == "model" else (tiny, tmp_path / "old" if teacher == "adapter" else None)
        theirs, ours = (peft_logprobs(*side, turn.prompt_ids, turn.ids, 1) for side in (weights, (tiny, None)))
        assert turn.token_rewards == pytest.approx((theirs - ours).tolist(), abs=1e-4)
        # Adam would make a full step of any rounding.
        assert any(turn.token_rewards) == (teacher != "base")


def test_an_adapter_as_teacher_adds_its_own_tensors_to_the_sampler_and_nothing_to_the_trainer(small, tiny, tmp_path):
    (adapter := random_adapter(tiny, 1).at_rank(32)).save(tmp_path / "old")

    def held(seat):
        config = compose(["+recipe=distill", *small, f"arena.roles.teacher.{seat}"])
        arena = prepare(config).arena
        (instance,) = needed_instances(arena.settings, None)
        assert (instance.ranks, config.actor_rollout_ref.model.lora_rank) == ({"student": 16}, 16)
        (sampler,) = embedded_sampler(arena, Target("", config), {}, ["base"])._samplers.values()
        factors = [factor for layers in sampler._lora.factors.values() for pair in layers.values() for factor in pair]
        rollout = sampler_config(config, instance).actor_rollout_ref
        slots = rollout.model.lora_rank, rollout.rollout.engine_kwargs.vllm.max_loras
        return sampler.model.get_memory_footprint() + sum(factor.nbytes for factor in factors), slots

    (without, slots_without), (with_it, slots) = held("policy=base"), held("adapter=old")
    assert with_it - without == sum(weight.nbytes for weight in adapter.weights.values())
    assert (slots_without, slots) == ((16, 2), (32, 3))


def test_verls_own_command_line_distils_bare_prompts_with_one_answer_each(small, tiny):
    write_lines(tiny.parent / "prompts.jsonl", [{"question": f"Count to {n}."} for n in range(20)])
    options = [f"{TEACHERS}.teacher_model.model_path={tiny}", f"{LOSS}.use_task_rewards=false", "distillation.nnodes=1"]
    options += [f"data.train_files={tiny.parent / 'prompts.jsonl'}", "algorithm.adv_estimator=grpo"]
    options += ["data.train_batch_size=4", "actor_rollout_ref.actor.ppo_mini_batch_size=4"]
    header = "\n".join(prepare(compose(["+recipe=verl", *small, *AS_REWARDS, *options])).header)
    assert "taught by   the teacher for all problems; no task reward" in header
    assert "note: distillation.nnodes has no effect: a teacher is loaded like any frozen model" in header


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([f"{LOSS}.loss_mode=forward_kl_topk"], "loss_mode=forward_kl_topk with .* Set k1 and true"),
        ([f"{LOSS}.clip_ratio_high=0.28"], "Set it under actor_rollout_ref.actor"),
        (["distillation.teacher_key=task"], "arena.data.columns.source"),
        (["arena.roles.teacher=null"], "There is no teacher"),
        (["arena.roles.teacher.model=other_tokens"], "other_tokens .*cannot score .* tokenizers differ"),
        (["arena.roles.teacher.adapter=narrow_adapter"], "does not fit .* Name its own base, .*narrow"),
        (["arena.roles.teacher.adapter=missing"], "missing is not a readable PEFT adapter"),
        (
            ["+arena.roles.teacher.endpoint={url:'http://127.0.0.1:9',model:m}"],
            "an endpoint, which cannot compute the log-probs",
        ),
        (["+arena.roles.coder={policy:base,teaches:[defualt]}"], "the coder teaches: .*Did you mean 'default'"),
        (["+arena.roles.coder={policy:student}"], "are all students"),
        (["arena.recipe.name=verl_arena.Recipe"], "this recipe does not query a teacher"),
    ],
)
def test_a_teacher_or_a_loss_that_cannot_work_is_refused_before_ray(small, tiny, tmp_path, overrides, message):
    other_tokenizer().save_pretrained(save_tiny_model(tmp_path / "other_tokens"))
    random_adapter(save_tiny_model(tmp_path / "narrow", width=32), 0).save(tmp_path / "narrow_adapter")
    with pytest.raises(ArenaError, match=message):
        prepare(compose(["+recipe=distill", *small, f"{TEACHERS}.teacher_model.model_path={tiny}", *overrides]))


def team_run(path):
    """A team that solves `solved` in its second step alone, never solves `unsolved`, and writes a problem."""
    solved, unsolved = (replace(PROBLEM, id=name, extra={"kept": 1}) for name in ("solved", "unsolved"))
    run, arena = RunFolder(path), shipped("cofi_collab", None)
    run.write_problems("train", [solved, unsolved])
    for step, answer in enumerate("878"):
        arena.sampler.script = lambda policy, *_, answer=answer: f"<think>hm</think>{policy} #### {answer}"
        run.write_episodes("train", step, train(arena, solved) + train(arena, replace(unsolved, answer="9")))
    proposal = Turn("challenger", "challenger #### 7", messages=[{"role": "user", "content": "Propose"}])
    run.write_episodes("train", 3, [Episode(Problem("", id="proposal"), 0, [proposal], proposal, Grade(1.0, True))])
    return run.path


def test_the_teacher_reads_the_teams_success_and_the_student_does_not(tmp_path):
    arena = shipped("distill_team", two_tokens, f"arena.recipe.team={team_run(tmp_path)}")
    (problem,) = arena.recipe.course().train
    assert (problem.id, problem.extra["kept"]) == ("solved", 1)
    asked = recording(arena)
    assert train(arena, problem)[0].final.token_rewards
    prompts = dict(asked)
    transcript = "planner: planner #### 7\n\nsolver: solver #### 7\n\ncritic: critic #### 7\n\n"
    assert prompts["base"] == prompts["student"].replace(PROBLEM.text, transcript + PROBLEM.text)
    assert "planner" not in prompts["student"]
    asked.clear()
    (without,) = asyncio.run(arena.validate(PROBLEM, 1, arena.settings.seating(0)))
    assert arena.recipe.measure_validation([without]) == {} and not asked


def test_eval_gives_the_kl_and_writes_episodes_to_learn_from(small, tiny, tmp_path, capsys):
    random_adapter(tiny, 1).save(tmp_path / "old")
    command = ["eval", "+recipe=distill", *small, "arena.roles.teacher.adapter=old", "--output", "out.json"]
    for _ in range(2):
        main([*command, "--episodes", "played.jsonl"])
    assert json.loads((tmp_path / "out.json").read_text())["runs"][0]["figures"]["distill/kl"] > 0.1
    assert [episode.final.role for episode in read_episodes("played.jsonl")] == ["student"] * 2
    with pytest.raises(SystemExit, match="did not write it"):
        main([*command, "--episodes", "problems.jsonl"])
    with pytest.raises(ArenaError, match="solved no training problem"):
        prepare(compose(["+recipe=distill_team", *small, "arena.recipe.team=played.jsonl"]))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], {"critic": "What is 3 + 4?"}),
        (
            ["--all-turns"],
            {
                "planner": "What is 3 + 4?",
                "solver": "Notes: planner",
                "critic": "Draft: solver",
                "challenger": "Propose",
            },
        ),
    ],
)
def test_sft_teaches_one_policy_a_teams_answers_or_all_its_turns(small, tiny, monkeypatch, flags, expected):
    from transformers import AutoTokenizer

    taught = []
    monkeypatch.setattr("verl_arena.tools.warm_start.fitting.fit", lambda _, rows, *rest: taught.extend(rows) or (1, 0))
    main(["sft", "+recipe=grpo", *small, "--episodes", str(team_run("team")), "--output", "warm", *flags])
    decode = AutoTokenizer.from_pretrained(tiny).decode
    exchanges = [decode(row["input_ids"]).rpartition("<|user|>")[2].split("<|end|><|assistant|>") for row in taught]
    assert len(exchanges) == len(expected)
    for (prompt, answer), (role, start) in zip(exchanges, expected.items(), strict=True):
        assert prompt.startswith(start)
        assert answer.endswith(f"{role} #### 7<|end|>")
