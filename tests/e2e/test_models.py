"""Several models, ranks and full weights through verl."""

import json

import pytest
import torch
from safetensors.torch import load_file
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

from tests.e2e import unlike
from tests.e2e.runs import TOY, lines, probed, relative_difference, start, steps, tensors
from verl_arena.tools.main import main

pytestmark = [pytest.mark.e2e, pytest.mark.models]


def whole(run, step, policy):
    return load_file(run / f"global_step_{step}/policies/{policy}/model.safetensors")


def moments(run, step, policy):
    dcp_to_torch_save(run / f"global_step_{step}/optimizer/{policy}", run / "moments.pt")
    return torch.load(run / "moments.pt")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module")
def options(tiny, home):
    usual = [*unlike.overrides(tiny, home), "hardware=cpu", "actor_rollout_ref.actor.use_kl_loss=true"]
    return [*usual, "arena.game.rivals=[base]", f"+arena.roles.onlooker.model={home / 'llama'}"]


@pytest.fixture(scope="module")
def run(options, home):
    start(home / "first", *options, "trainer.n_gpus_per_node=2")
    return home / "first/run"


def test_each_policy_learns_its_own_target_with_the_samplers_odds(run):
    unlike.check_learning(run, gap=1e-3)


def test_the_reference_and_the_frozen_roles_are_the_untrained_model(run):
    first, *_, last = (row["policy/b/kl_loss"] for row in steps(run) if "policy/b/kl_loss" in row)
    assert first < 1e-6 and last > 0.1

    def frozen_texts(step):
        turns = [turn for episode in lines(run / f"episodes/val_{step:06d}.jsonl.gz") for turn in episode["turns"]]
        return [(turn["role"], turn["text"]) for turn in turns if turn["policy"] == "base"]

    assert frozen_texts(0) == frozen_texts(12) and {"onlooker", "counter"} <= dict(frozen_texts(0)).keys()


def test_it_resumes_on_one_rank_and_on_gpus_of_its_own_as_if_unbroken(run, options, home):
    resume = ["trainer.resume_mode=resume_path", f"trainer.resume_from_path={run}/global_step_9"]
    start(home / "second", *options, *resume, "+arena.policies.b.gpus=1", "+arena.roles.onlooker.gpus=1")
    resumed = home / "second/run"
    moved = relative_difference(whole(run, 12, "b"), whole(run, 9, "b"), "weight")
    assert relative_difference(whole(run, 12, "b"), whole(resumed, 12, "b"), "weight") < 0.01 * moved
    for policy in "ac":
        assert relative_difference(tensors(run, 12, policy), tensors(resumed, 12, policy), "lora_B.weight") < 1e-3


def test_eval_rate_and_export_read_every_kind_of_policy(run, home, capsys):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    main(["eval", str(run), "--against", "start", "--output", str(home / "eval.json")])
    evaluated = json.loads((home / "eval.json").read_text())["runs"]
    for result, row in zip(evaluated, (steps(run)[-1], lines(run / "metrics.jsonl")[0]), strict=True):
        payoffs = {seat["role"]: seat["payoff"]["mean"] for seat in result["seats"] if seat["against"] == "self"}
        assert payoffs == pytest.approx({role: row[f"val/seat/{role}/payoff"] for role in payoffs})

    main(["rate", str(run), "--versions", "2"])
    assert json.loads((run / "ratings/step_12.json").read_text())["ratings"]["@12"]["mean"] > 0

    main(["export", str(run), str(home / "all")])
    assert f"b at step 12, full weights, trained from {home / 'llama'}" in capsys.readouterr().out
    assert json.loads((home / "all/c/adapter_config.json").read_text())["r"] == 4
    model = AutoModelForCausalLM.from_pretrained(home / "all/b")
    assert torch.equal(model.lm_head.weight, whole(run, 12, "b")["model.embed_tokens.weight"])
    assert AutoTokenizer.from_pretrained(home / "all/b").eos_token == "</s>"


def test_full_weights_get_the_update_of_verls_own_step(tiny, problems, tmp_path):
    trainer, env = probed("verl_twin")
    options = ["+arena=base", "hardware=cpu", f"actor_rollout_ref.model.path={tiny}", f"data.train_files={problems}"]
    options += ["+arena.roles={solver:{policy:a},other:{policy:twin}}", "actor_rollout_ref.model.lora_rank=0"]
    options += [f"arena.workflow={{path:{TOY}/toy.py,name:together}}", "arena.data.held_out=0"]
    options += [f"reward.custom_reward_function={{path:{TOY}/toy.py,name:coin}}", "arena.reward.range=[-1,1]"]
    options += ["data.train_batch_size=2", "data.max_response_length=12", "actor_rollout_ref.rollout.n=12"]
    options += ["actor_rollout_ref.actor.optim.lr=1e-3", "trainer.total_training_steps=3", "trainer.save_freq=3"]
    start(tmp_path, *options, trainer, env=env)
    run, first = tmp_path / "run", load_file(tiny / "model.safetensors")
    ours, verls = (whole(run, 3, policy) | moments(run, 3, policy) for policy in ("a", "twin"))
    found = {suffix: relative_difference(ours, verls, suffix) for suffix in (".weight", "exp_avg", "exp_avg_sq")}
    print(found)
    assert max(found.values()) < 1e-4
    # Adam gives a gradient near 0 a step of full size, so the change alone shows more of the rounding.
    changes = ({name: side[name] - first[name] for name in first} for side in (ours, verls))
    assert relative_difference(*changes, "weight") < 1e-3
    for row in steps(run):
        assert row["policy/a/grad_norm"] == pytest.approx(row["policy/twin/grad_norm"], rel=1e-4)
