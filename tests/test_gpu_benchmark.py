"""As much of `python -m benchmarks.gpu` as can be checked without a GPU."""

import json
import re
import subprocess
import sys

import pytest
from _pytest.mark.expression import Expression
from verl.utils.config import omega_conf_to_dataclass, validate_config
from verl.utils.dataset.rl_dataset import RLHFDataset

from benchmarks.gpu.measuring import Figures, read_figures
from benchmarks.gpu.runs import Work
from benchmarks.testbed import CONFIGS
from tests.gpu import parts
from verl_arena.hydra_config.compose import compose
from verl_arena.plugins.launch.preflight import prepare
from verl_arena.plugins.launch.rehearsal import generations_an_episode


@pytest.mark.parametrize("flash", [True, False])
def test_both_runs_are_sound_and_do_the_same_work(tiny, tmp_path, flash):
    work = Work(str(tiny), tmp_path, gpus=1)
    work.write_problems()
    ours, verls = compose(work.two_policies(), CONFIGS), compose(work.plain_verl(flash))
    plan = prepare(ours, elsewhere=True)
    # For that name, verl's check imports vLLM.
    verls.actor_rollout_ref.rollout.name = "absent"
    validate_config(verls, use_reference_policy=False, use_critic=False)
    assert "arena" not in verls and list(plan.arena.settings.policies) == ["a", "b"]
    answers = ours.actor_rollout_ref.rollout.n * generations_an_episode(plan.arena, plan.train[0])
    assert answers == omega_conf_to_dataclass(verls.actor_rollout_ref.rollout).n
    rows = RLHFDataset(verls.data.train_files, plan.arena.chat.tokenizer, verls.data)
    assert len(rows) == len(plan.train) and rows[0]["raw_prompt"][0]["content"] == plan.train[0].text
    for key in ("ppo_max_token_len_per_gpu", "use_dynamic_bsz", "ppo_mini_batch_size", "use_kl_loss", "strategy"):
        assert ours.actor_rollout_ref.actor[key] == verls.actor_rollout_ref.actor[key]


def test_every_gpu_case_is_in_exactly_one_part(pytestconfig):
    collect = [sys.executable, "-m", "pytest", "-m", "gpu", "tests/e2e/test_gpu.py", "--collect-only", "-q"]
    names = re.findall(r"::(test_.*)", subprocess.check_output(collect, cwd=pytestconfig.rootpath, text=True))
    commands = [command for part in parts("cuda").values() for command in part if "gpu" in command]
    choices = [Expression.compile(command[command.index("-k") + 1]) for command in commands]
    counts = {name: sum(choice.evaluate(name.__contains__) for choice in choices) for name in names}
    assert len(names) > 40
    assert {name: count for name, count in counts.items() if count != 1} == {}


def test_the_figures_leave_out_the_first_step(tmp_path):
    def row(seconds):
        memory = {"policy/a/perf/max_memory_allocated_gb": seconds, "policy/b/perf/max_memory_allocated_gb": 3}
        return {"data": {"perf/time_per_step": seconds, "perf/throughput": 60 / seconds, **memory}}

    (tmp_path / "log.jsonl").write_text("\n".join(json.dumps(row(seconds)) for seconds in (100, 1, 2, 6)))
    assert read_figures(tmp_path / "log.jsonl", 40) == Figures(2, 30, 6, 40)
