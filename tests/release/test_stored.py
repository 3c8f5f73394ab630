"""What release 0.1.0 left on disk opens whole: it evaluates, reports, exports, searches and resumes."""

import json
import shutil

import pytest
import torch

from benchmarks import testbed
from tests.e2e.runs import lines, peft_logprobs, relative_difference, start, steps, tensors
from tests.release import stored
from verl_arena import ArenaError
from verl_arena.hydra_config.compose import compose
from verl_arena.plugins.launch.preflight import prepare
from verl_arena.tools.main import main

pytestmark = pytest.mark.release

RUNS = list(stored.commands(""))
RESUMED = ["agon", "scope", *(pytest.param(name, marks=pytest.mark.recipes) for name in ("ppo", "routing"))]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return stored.unpack("0.1.0", tmp_path_factory.mktemp("stored"))


@pytest.fixture(scope="module")
def expected(root):
    return json.loads((root / "expected.json").read_text())


def leaves(value, path=()):
    """A later release may add figures, so results are compared leaf by leaf."""
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {found: leaf for key, item in items for found, leaf in leaves(item, (*path, key)).items()}


def last_step(run):
    return steps(run)[-1]["step"]


def policies(run):
    return list(json.loads((run / f"global_step_{last_step(run)}/manifest.json").read_text())["updates"])


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_gets_the_scores_that_it_got_then(root, expected, name, tmp_path):
    now = leaves(stored.evaluate(root / name / "run", tmp_path / "eval.json"))
    # How an interval is computed may be corrected. What it is computed from may not change.
    then = {path: value for path, value in leaves(expected["eval"][name]).items() if not {"low", "high"} & set(path)}
    assert {path: now[path] for path in then} == pytest.approx(then, abs=1e-4)


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_gets_a_report_with_its_curves_and_episodes(root, name):
    run = root / name / "run"
    main(["report", str(run)])
    page = (run / "report.html").read_text()
    turn = lines(run / "episodes/train_000001.jsonl")[0]["turns"][0]
    assert "grad_norm" in page and turn["role"] in page and all(policy in page for policy in policies(run))


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_exports_each_policy(root, name, tmp_path):
    run = root / name / "run"
    main(["export", str(run), str(tmp_path / "out")])
    for policy in policies(run):
        weights = (run / f"global_step_{last_step(run)}/policies/{policy}/adapter_model.safetensors").read_bytes()
        assert (tmp_path / "out" / policy / "adapter_model.safetensors").read_bytes() == weights


def test_a_stored_policy_merges_into_its_base(root, tmp_path):
    run, probe = root / "agon/run", ([40, 41, 42], [50, 51, 52], 1.0)
    main(["export", str(run), str(tmp_path / "merged"), "--merge", "--policy", "b"])
    merged = peft_logprobs(tmp_path / "merged", None, *probe)
    torch.testing.assert_close(merged, peft_logprobs(root / "model", run / "global_step_3/policies/b", *probe))
    assert not torch.allclose(merged, peft_logprobs(root / "model", None, *probe), atol=1e-3)


def test_a_stored_index_finds_what_it_found_then(root, expected):
    assert stored.search(root / "index") == expected["search"]
    assert "Bo is red" in expected["search"]["Who is Bo?"]


@pytest.mark.parametrize(
    ("name", "file"), [("ppo", "critic/optim_world_size_1_rank_0.pt"), ("routing", "recipe/router.safetensors")]
)
def test_a_stored_checkpoint_passes_the_checks_until_a_file_is_cut(name, file, tmp_path):
    root = stored.unpack("0.1.0", tmp_path)
    overrides = [*stored.commands(root)[name], f"trainer.default_local_dir={root / name / 'run'}"]
    overrides.append("trainer.total_training_steps=4")
    assert prepare(compose(overrides)).step == 3
    path = root / name / "run/global_step_3" / file
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(ArenaError, match=f"{file} is cut short.*global_step_2 is whole"):
        prepare(compose(overrides))


@pytest.mark.e2e
@pytest.mark.parametrize("name", RESUMED)
def test_a_stored_run_resumes_and_repeats_its_last_step(name, tmp_path):
    root = stored.unpack("0.1.0", tmp_path / "stored")
    run = root / name / "run"
    then, last = shutil.copytree(run, tmp_path / "then"), last_step(run)
    shutil.rmtree(run / f"global_step_{last}")

    done = start(root / name, *stored.commands(root)[name], configs=testbed.CONFIGS)

    assert f"resuming after step {last - 1}" in done.stdout
    assert steps(run)[:-1] == steps(then)[:-1]
    assert steps(then)[-1].keys() - steps(run)[-1].keys() == set()
    for policy in policies(then):
        for suffix in (".weight", "exp_avg", "exp_avg_sq", "step"):
            assert relative_difference(tensors(then, last, policy), tensors(run, last, policy), suffix) < 1e-3
    for key in {"critic/vf_loss", "router/loss", "router/buffer"} & steps(then)[-1].keys():
        assert steps(run)[-1][key] == pytest.approx(steps(then)[-1][key], rel=1e-3)
