"""Command lines from plain verl, with `+recipe=verl` added."""

import pytest
from omegaconf import OmegaConf
from transformers import AutoTokenizer

from tests import verl_jobs
from tests.e2e.runs import TOY, lines, relative_difference, start, steps, tensors, train_in_one_start
from verl_arena.plugins.launch.keys.paths import ACTOR

pytestmark = [pytest.mark.e2e, pytest.mark.verl_jobs]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return verl_jobs.guesser(tmp_path_factory.mktemp("guesser"))


def train(job, model, folder):
    done = start(folder, *verl_jobs.overrides(job, model, folder))
    check_trained(folder / "run")
    return folder / "run", done.stdout


def check_trained(run):
    assert len(steps(run)) == 2
    for row in steps(run):
        assert row["policy/a/signal"] > 0 and row["policy/a/grad_norm"] > 0
        assert row["policy/a/logprob_gap"] < 1e-3


def episodes_of(run):
    return [episode for path in sorted(run.glob("episodes/train_*")) for episode in lines(path)]


def test_grpo_trains_all_weights_on_verls_scorer(model, tmp_path):
    run, printed = train("grpo", model, tmp_path)
    assert "graded by   verl's own scorers: openai/gsm8k" in printed and "runs on FSDP2" in printed
    assert (run / "global_step_2/policies/a/config.json").is_file()
    assert "policy/a/kl_loss" in steps(run)[-1]


def test_dapo_fills_each_step_and_pays_what_verls_manager_pays(model, tmp_path):
    run, _ = train("dapo", model, tmp_path)
    for row in steps(run):
        assert row["count/dropped_problems"] > 0 and row["policy/a/turns"] == 4 * 5
        assert row["count/episodes"] == row["count/gen_batches"] * 3 * 5

    tokenizer, episodes, answers = AutoTokenizer.from_pretrained(model), episodes_of(run), []
    for episode in episodes:
        (turn,) = episode["turns"]
        # The log has no ids. The manager skips special tokens, and counts them.
        ids = tokenizer.encode(turn["text"].replace("\N{REPLACEMENT CHARACTER}", "?"), add_special_tokens=False)
        ids += [tokenizer.eos_token_id] * (turn["tokens"] - len(ids))
        answers.append((episode["problem"]["source"], episode["problem"]["answer"], ids))
    rewards = [episode["turns"][0]["reward"] for episode in episodes]
    assert rewards == pytest.approx(verl_jobs.dapo_rewards(OmegaConf.load(run / "config.yaml"), tokenizer, answers))
    assert len(set(rewards)) > 4 and min(rewards) < -1 < 0 < max(rewards)


def test_a_reward_model_scores_each_answer_as_transformers_does(model, tmp_path):
    run, printed = train("reward model", model, tmp_path)
    turns = [episode["turns"][0] for episode in episodes_of(run)]
    chats = [[*turn["messages"], {"role": "assistant", "content": turn["text"]}] for turn in turns]
    expected = verl_jobs.plain_scores(tmp_path / "scorer", chats)
    assert [turn["reward"] for turn in turns] == pytest.approx(expected, abs=1e-4)
    assert "validation at step 2: val/score" in printed and "val/acc" not in steps(run)[-1]


@pytest.fixture(scope="module")
def lora_runs(model, tmp_path_factory):
    """The LoRA job, and on the same start: two policies with their own KL weights, and each of them alone."""
    folder = tmp_path_factory.mktemp("lora")
    _, *overrides = verl_jobs.overrides("lora", model, folder)
    own = f"reward:{{path:{TOY / 'toy.py'},name:coin,range:null,weight:1}}"
    usual = ["verl", f"arena.workflow={{path:{TOY / 'toy.py'},name:together}}", "arena.roles.solver=null"]
    usual += [f"{ACTOR}.optim.lr=1e-2", "trainer.total_training_steps=3"]
    first, second = (f"+arena.roles.{role}={{policy:{policy},{own}}}" for role, policy in ("xa", "yb"))
    weights = "+arena.policies={a:{actor:{kl_loss_coef:0.5}},b:{actor:{kl_loss_coef:5}}}"
    arms = {
        "job": ["verl"],
        "both": [*usual, first, second, weights],
        "a": [*usual, first, f"{ACTOR}.kl_loss_coef=0.5"],
        "b": [*usual, second, f"{ACTOR}.kl_loss_coef=5"],
        "b-with-the-other-weight": [*usual, second, f"{ACTOR}.kl_loss_coef=0.5"],
    }
    return train_in_one_start(folder, overrides, arms, "val/acc")[0]


def test_the_lora_job_trains_an_adapter(lora_runs):
    check_trained(lora_runs["job"])
    assert {
        own.shape[0] for name, own in tensors(lora_runs["job"], 2, "a").items() if "lora_A.weight" in name[-13:]
    } == {8}


def test_two_policies_with_different_kl_weights_each_equal_a_run_alone(lora_runs):
    def difference(alone, policy):
        together = tensors(lora_runs["both"], 3, policy)
        return relative_difference(together, tensors(lora_runs[alone], 3, policy), "lora_B.weight")

    assert difference("a", "a") < 1e-4 and difference("b", "b") < 1e-4
    assert difference("b-with-the-other-weight", "b") > 1e-2
