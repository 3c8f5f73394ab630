"""A whole iteration of SCOPE through verl, with real generation in all roles. The trainer is killed twice."""

import json
import shutil

import pytest
import torch

from benchmarks import testbed
from tests.e2e.runs import TOY, lines, start, steps, tensors
from tests.release import stored
from verl_arena.tools.main import main

pytestmark = [pytest.mark.e2e, pytest.mark.recipes]


@pytest.fixture(scope="module")
def starts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scope")
    # Teaching the model its formats takes minutes, and the stored runs have one.
    taught = stored.unpack("0.1.0", folder / "stored") / "scope" / testbed.FOLDER
    shutil.copytree(taught, folder / testbed.FOLDER)
    options = ["+recipe=scope", "hardware=cpu", "scale=testbed", "trainer.save_freq=1", "arena.recipe.held_out=1"]
    options += [f"+arena.recipe.path={TOY / 'fragile.py'}", "arena.recipe.name=Fragile"]
    return folder / "run", [start(folder, *options, check=n == 2, configs=testbed.CONFIGS) for n in range(3)]


def test_a_killed_run_goes_on_where_it_was(starts):
    run, done = starts
    assert [each.returncode for each in done] == [1, 1, 0]
    assert all(f"resuming after step {step}" in each.stdout for step, each in enumerate(done[1:], 1))
    progress = [[line for line in each.stdout.splitlines() if line.startswith("task pool")] for each in done]
    assert [len(lines) > 0 for lines in progress] == [False, True, True] and len(progress[1]) == 1
    pool = lines(run / "pools/progress_000002.json")[0]
    assert pool["tasks"] + sum(pool["lost"].values()) <= 4 * 4 * (1 + len(progress[2]))
    assert [row["step"] for row in steps(run)] == [1, 2, 3, 4]


def test_each_phase_moves_only_its_own_policy_on_its_own_schedule(starts):
    run, rows = starts[0], steps(starts[0])
    assert [(row["policy/challenger/grad_norm"] > 0, row["policy/solver/grad_norm"] > 0) for row in rows] == [
        *[(True, False)] * 2,
        *[(False, True)] * 2,
    ]
    for policy, early, late in (("solver", 1, 2), ("challenger", 2, 4)):
        before, after = tensors(run, early, policy), tensors(run, late, policy)
        assert all(torch.equal(before[name], after[name]) for name in after)
    rates = [row.get("policy/challenger/lr") or row["policy/solver/lr"] for row in rows]
    assert rates == pytest.approx([1e-3, 5e-4, 1e-3, 5e-4])
    learners = ["challenger", "challenger", "solver", "solver"]
    assert max(row[f"policy/{name}/logprob_gap"] for row, name in zip(rows, learners, strict=True)) < 1e-3


def test_the_real_gates_and_band_filter_the_pool(starts):
    run, rows = starts[0], steps(starts[0])
    tasks = lines(run / "pools/tasks_000002.jsonl")
    assert len(tasks) == rows[2]["pool/tasks"] >= 4 and all(0.2 <= task["g"] <= 0.8 for task in tasks)
    assert rows[2]["pool/lost/entity_gate"] + rows[2]["pool/lost/grounding_gate"] > 0
    # Over both solver steps, since one has only four tasks and the taught model differs by processor.
    assert (rows[2]["scope/source_retrieved"] + rows[3]["scope/source_retrieved"]) / 2 > 0.3
    assert 0 < rows[2]["scope/rubric"] < 1


def test_eval_scores_the_solver_on_questions(starts, tmp_path):
    (tmp_path / "qa.jsonl").write_text(json.dumps({"question": "Bo?", "golden_answers": ["Bo is red"]}))
    options = ["--data", str(tmp_path / "qa.jsonl"), "--samples", "24", "--output", str(tmp_path / "out.json")]
    main(["eval", str(starts[0]), "arena.recipe.prompts.short_answer='{task}'", *options])
    figures = json.loads((tmp_path / "out.json").read_text())["runs"][0]["results"][-1]["figures"]
    assert figures["scope/f1"]["mean"] > figures["scope/exact_match"]["mean"] and figures["scope/searches"]["mean"] > 0
