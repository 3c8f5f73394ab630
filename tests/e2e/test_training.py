"""Real runs of verl, FSDP2 and the embedded sampler. A start takes a minute, so each run answers several tests."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.e2e.runs import (
    SECRETS,
    WITH_SECRETS,
    check_no_secret_in,
    check_sampler_probes,
    check_stayed_on_its_machine,
    copy_checkout,
    lines,
    probed,
    relative_difference,
    small_agon,
    start,
    steps,
    tensors,
)

pytestmark = [pytest.mark.e2e, pytest.mark.training]


@pytest.fixture(scope="module")
def agon(tiny, problems):
    """Two steps an epoch. The sequence mean shows if padding is counted, and 5 rows a mini-batch pad two ranks."""
    return [
        *small_agon(tiny, problems),
        "hardware=cpu",
        *WITH_SECRETS,
        "trainer.total_training_steps=4",
        "trainer.test_freq=2",
        "actor_rollout_ref.actor.optim.lr_scheduler_type=linear",
        "actor_rollout_ref.actor.loss_agg_mode=seq-mean-token-mean",
        "actor_rollout_ref.actor.ppo_mini_batch_size=1",
        "actor_rollout_ref.actor.use_kl_loss=true",
    ]


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A git repository of the working tree."""
    folder = copy_checkout(tmp_path_factory.mktemp("checkout") / "verl-arena")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "test"]):
        subprocess.run([*git, *arguments], cwd=folder, check=True)
    return folder


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", *arguments, "--quiet", "--no-deps"], check=True)


@pytest.fixture(scope="module")
def straight(agon, checkout, tmp_path_factory):
    """Four steps on one rank, from a wheel, with no wrapper to keep it local."""
    folder = tmp_path_factory.mktemp("straight")
    pip("wheel", checkout, "--wheel-dir", folder)
    pip("install", *folder.glob("*.whl"), "--target", folder / "site")
    trainer, env = probed(PYTHONPATH=str(folder / "site"), **SECRETS)
    (folder / "console.txt").write_text(start(folder, *agon, trainer, env=env, sealed=True).stdout)
    return folder / "run"


@pytest.fixture(scope="module")
def resumed(agon, straight, checkout, tmp_path_factory):
    """The same run, killed while it saved step 3 and resumed on two ranks, from an install by git URL."""
    folder = tmp_path_factory.mktemp("resumed")
    run = shutil.copytree(straight, folder / "run")
    shutil.rmtree(run / "global_step_4")
    (run / "global_step_3/manifest.json").unlink()
    (run / "global_step_3").rename(run / ".checkpoint.partial")
    pip("install", f"git+{checkout.as_uri()}", "--target", folder / "site")
    (folder / "where.py").write_text("import verl_arena\nassert '/site/' in verl_arena.__file__, verl_arena.__file__\n")
    options = ["trainer.n_gpus_per_node=2", "arena.imports=[where.py]"]
    start(folder, *agon, *options, env={"PYTHONPATH": str(folder / "site"), **SECRETS})
    return run


def test_a_wheel_is_all_that_a_run_needs(straight):
    assert json.loads((straight / "probes.json").read_text())["package"].startswith(str(straight.parent / "site"))
    assert {path.name.partition("-")[0] for path in (straight.parent / "site").iterdir()} == {"verl_arena", "bin"}


def test_a_run_on_one_machine_stays_on_it(straight):
    check_stayed_on_its_machine(straight.parent)


def test_values_from_the_environment_reach_the_reward_and_no_file(straight, resumed):
    assert "the reward was given %env:JUDGE_PASS% and Bearer %env:JUDGE_TOKEN%" in (straight / "verl.log").read_text()
    check_no_secret_in(straight.parent / "console.txt", *straight.rglob("*"), *resumed.rglob("*"))


def test_the_console_is_a_header_a_line_a_step_and_a_summary(straight):
    printed = (straight.parent / "console.txt").read_text().splitlines()
    assert printed[0].startswith("verl-arena  recipe=agon  hardware=cpu  scale=demo")
    assert [line[:8] for line in printed if line.startswith("step ")] == [f"step {n}/4" for n in (1, 2, 3, 4)]
    assert [line.split()[0] for line in printed[-5:]] == ["before", "after", "change", "results", "policies"]
    # A slow machine adds lines of progress.
    assert len([line for line in printed if not line.startswith("...")]) < 25
    assert "TaskRunner" in (straight / "verl.log").read_text()


def test_agon_swaps_seats_and_updates_both_policies_every_step(straight):
    for row in steps(straight):
        episodes = lines(straight / f"episodes/train_{row['step']:06d}.jsonl.gz")
        seats = {(turn["role"], turn["policy"]) for episode in episodes for turn in episode["turns"]}
        drafter, challenger = "ab" if row["step"] % 2 == 0 else "ba"
        assert seats == {("drafter", drafter), ("challenger", challenger)}
        assert row["policy/a/grad_norm"] > 0 and row["policy/b/grad_norm"] > 0
    assert {"val/seating/a-b/acc", "val/seating/b-a/acc"} < steps(straight)[-1].keys()


def test_the_sampler_agrees_with_the_trainer_and_with_plain_peft(straight, tiny):
    assert max(row[f"policy/{policy}/logprob_gap"] for row in steps(straight) for policy in "ab") < 1e-3
    report = check_sampler_probes(straight, tiny, last_step=4, tolerance=1e-3)
    assert report["again"]["ids"] == report["whole"]["ids"]


def test_a_checkpoint_holds_adapters_and_optimizer_state_but_no_base(straight):
    assert all(".lora_" in name for name in tensors(straight, 4, "a"))
    assert {name.partition("/")[2] for name in tensors(straight, 4, "a")} == {"", "exp_avg", "exp_avg_sq", "step"}
    files = {str(p.relative_to(straight / "global_step_4")) for p in (straight / "global_step_4").rglob("*.*")}
    per_policy = (
        "policies/{}/adapter_config.json",
        "policies/{}/adapter_model.safetensors",
        "optimizer/{}.safetensors",
    )
    assert files == {"manifest.json", *(pattern.format(policy) for pattern in per_policy for policy in "ab")}


def test_a_resumed_run_sees_the_same_rows_roles_and_rates(straight, resumed):
    assert [row["step"] for row in lines(resumed / "metrics.jsonl")] == [0, 1, 2, 3, 4]
    assert [row["step"] for row in lines(resumed / "previous/1/metrics.jsonl")] == [3, 4]
    assert [row["policy/a/lr"] for row in steps(resumed)] == pytest.approx([3e-3, 2.25e-3, 1.5e-3, 0.75e-3])
    for name in ("train_000003.jsonl.gz", "train_000004.jsonl.gz", "val_000004.jsonl.gz"):
        assert lines(resumed / "episodes" / name) == lines(straight / "episodes" / name)


@pytest.mark.parametrize("policy", "ab")
def test_two_ranks_with_padding_give_the_update_that_one_gives(straight, resumed, policy):
    before, one, two = tensors(straight, 2, policy), tensors(straight, 4, policy), tensors(resumed, 4, policy)
    assert relative_difference(one, before, ".weight") > 0.01
    for suffix in (".weight", "exp_avg", "exp_avg_sq", "step"):
        assert relative_difference(one, two, suffix) < 1e-4
    for mine, theirs in zip(steps(straight), steps(resumed), strict=True):
        assert mine[f"policy/{policy}/grad_norm"] == pytest.approx(theirs[f"policy/{policy}/grad_norm"], rel=1e-3)
