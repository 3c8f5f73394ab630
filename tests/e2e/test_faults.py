"""One run meets a fault at every start. Each start must resume what the one before left, and train a step."""

import time
import uuid
from dataclasses import dataclass
from subprocess import CompletedProcess

import pytest

from tests.e2e.runs import TOY, lines, small_agon, start, steps, strays
from verl_arena.storage.run_folder import RunFolder

pytestmark = [pytest.mark.e2e, pytest.mark.faults]

NO_CHECKPOINT_DUE = "trainer.save_freq=50"
"""With this, only the fault can have caused the last checkpoint."""
# The starts also take turns with the estimators that need no critic.
FAULTS = {
    "killed while saving": (-9, "", ["algorithm.adv_estimator=rloo"]),
    "disk full": (1, "verl-arena: No space left on device", ["algorithm.adv_estimator=reinforce_plus_plus"]),
    "reward crashes": (1, "verl-arena: An episode worker, which runs the workflow and the reward", []),
    "SIGINT twice": (130, "verl-arena: interrupted.", []),
    "too many fail": (1, "more than arena.max_failed_share=0.25", [NO_CHECKPOINT_DUE, "arena.reward.timeout=5"]),
    "SIGTERM": (143, "verl-arena: stopped by SIGTERM.", [NO_CHECKPOINT_DUE, "arena.off_policy_steps=1"]),
}
STEP_OF = {fault: step for step, fault in enumerate([*FAULTS, "a few fail"], 1)}
"""The step that each start trains first."""


@dataclass
class Ending:
    done: CompletedProcess
    seconds_since_checkpoint: float
    strays: list[int]
    checkpoints: list[str]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return RunFolder(tmp_path_factory.mktemp("faults") / "run")


@pytest.fixture(scope="module")
def endings(run, tiny, problems):
    common = [
        *small_agon(tiny, problems),
        "hardware=cpu",
        f"+arena.recipe.path={TOY / 'faults.py'}",
        "arena.recipe.name=Faulty",
        f"reward.custom_reward_function={{path:{TOY / 'faults.py'},name:reward}}",
        "actor_rollout_ref.rollout.n=8",
        "trainer.total_training_steps=8",
        "trainer.val_before_train=false",
        "trainer.test_freq=-1",
    ]

    def meet(fault, options):
        step, mark = STEP_OF[fault], uuid.uuid4().hex
        # Ray's processes would otherwise write their titles over the environment.
        env = {"FAULT": fault, "FAULT_STEP": str(step + 1), "FAULT_MARK": mark, "SPT_NOENV": "1"}
        done = start(run.path.parent, *common, *options, env=env, check=False)
        assert run.checkpoint(step).exists(), f"{fault}:\n{done.stdout}{done.stderr}"
        waited = time.time() - run.checkpoint(step).stat().st_mtime
        left = strays(mark, 90 if done.returncode == -9 else 20)
        return Ending(done, waited, left, [path.name for path in run.checkpoints()])

    endings = {fault: meet(fault, options) for fault, (_, _, options) in FAULTS.items()}
    return endings | {"a few fail": meet("a few fail", ["arena.episode_timeout=20"])}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_ends_the_run_promptly_and_costs_one_step(endings, fault):
    ending, (status, message, _) = endings[fault], FAULTS[fault]
    assert ending.done.returncode == status, ending.done.stderr
    assert message in ending.done.stderr
    assert "site-packages" not in ending.done.stderr
    assert ending.seconds_since_checkpoint < 120
    assert ending.checkpoints == [f"global_step_{step}" for step in range(1, STEP_OF[fault] + 1)]


@pytest.mark.parametrize("fault", STEP_OF)
def test_each_start_resumes_trains_and_leaves_no_process(run, endings, fault):
    step = STEP_OF[fault]
    assert step == 1 or f"resuming after step {step - 1}" in endings[fault].done.stdout
    row = steps(run.path)[step - 1]
    assert row["policy/a/grad_norm"] > 0 and row["policy/b/grad_norm"] > 0
    assert None not in row.values()
    assert endings[fault].strays == []


def test_an_answer_without_a_score_is_counted(run, endings):
    assert sum(row["count/unscored_episodes"] for row in steps(run.path)) > 0


def test_only_a_fault_in_the_users_code_shows_a_traceback(endings):
    assert [fault for fault, ending in endings.items() if 'File "' in ending.done.stderr] == ["too many fail"]
    printed = endings["too many fail"].done.stderr
    assert 'faults.py", line' in printed and "LookupError: the workflow's own bug" in printed


def test_a_reward_that_hangs_fails_its_episode(endings):
    assert "no answer within arena.reward.timeout=5 s" in endings["too many fail"].done.stdout


def test_sigterm_does_not_wait_for_hung_episodes_of_the_next_step(endings):
    assert "the next step's episodes had not ended" in endings["SIGTERM"].done.stdout


def test_a_run_outlives_episodes_that_raise_return_none_or_hang(run, endings):
    done = endings["a few fail"].done
    assert done.returncode == 0, done.stderr
    assert [row["count/failed_episodes"] for row in steps(run.path)] == [0, 0, 0, 0, 0, 0, 3, 2]
    assert len(lines(run.episodes / "train_000007.jsonl.gz")) == 13

    failures = [row["failure"] for row in lines(run.failures / "train_000007.jsonl")]
    assert len({failure["kind"] for failure in failures}) == 3
    raised, returned_none, hung = (failure["message"] for failure in failures)
    assert 'faults.py", line' in raised and "LookupError: the workflow's own bug" in raised
    assert "None" in returned_none
    assert "arena.episode_timeout=20" in hung
    assert done.stdout.count("warning: left out") == 3
