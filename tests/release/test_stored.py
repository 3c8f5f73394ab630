"""What earlier releases left on disk opens whole: it evaluates, rates, reports, exports and searches."""

import base64
import gzip
import json
import re
import shutil

import pytest
import torch

from tests.e2e.runs import lines, peft_logprobs, steps
from tests.release import stored
from verl_arena import ArenaError
from verl_arena.plugins.launch.preflight import prepare
from verl_arena.tools.main import main

pytestmark = pytest.mark.release

RUNS = stored.runs()
PROBE = ([40, 41, 42], [50, 51, 52], 1.0)


@pytest.fixture(scope="module")
def roots(tmp_path_factory):
    return {release: stored.unpack(release, tmp_path_factory.mktemp("stored")) for release in stored.RELEASES}


@pytest.fixture(scope="module")
def runs(roots):
    return {name: roots[release] / name / "run" for name, release in RUNS.items()}


def expected(root):
    return json.loads((root / "expected.json").read_text())


def check_same_results(now, then):
    """A later release may add metrics and correct an interval's method. What they are computed from may not change."""
    now, then = stored.leaves(now), stored.leaves(then)
    assert then.keys() - now.keys() == set()
    fixed = {path: value for path, value in then.items() if not {"low", "high"} & set(path)}
    close = {path: pytest.approx(x, rel=1e-4, abs=1e-4) if isinstance(x, float) else x for path, x in fixed.items()}
    assert {path: now[path] for path in fixed} == close


def report(run):
    """Write a run's report, and return the data that its page shows."""
    main(["report", str(run)])
    page = (run / "report.html").read_text()
    data = json.loads(re.search(r'<script id="data"[^>]*>(.*?)</script>', page, re.DOTALL)[1])
    logs = [gzip.decompress(base64.b64decode(log["gzip"])) for log in data["logs"]]
    return data["summary"] | {"episodes": [json.loads(line) for log in logs for line in log.splitlines()]}


def texts(episode):
    return [(turn["role"], turn["messages"][-1]["content"], turn["text"]) for turn in episode["turns"]]


def saved_policies(run):
    return sorted((run / f"global_step_{steps(run)[-1]['step']}/policies").iterdir())


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_gets_the_scores_that_it_got_then(roots, runs, name, tmp_path):
    now = stored.evaluate(runs[name], tmp_path / "eval.json")
    check_same_results(now, expected(roots[RUNS[name]])["eval"][name])


def test_a_stored_league_gets_the_ratings_that_it_got_then(tmp_path):
    root = stored.unpack("a1376b3", tmp_path)
    shutil.rmtree(root / "league/run/ratings")
    check_same_results(stored.rate(root / "league/run"), expected(root)["rate"]["league"])


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_gets_a_report_with_its_curves_and_episodes(runs, name):
    run = runs[name]
    shown = report(run)

    (chart,) = [
        chart for chart in shown["charts"] if chart["title"].endswith("grad_norm") and "critic" not in chart["title"]
    ]
    curves = {line["name"]: [value for _, value in line["points"]] for line in chart["lines"]}
    for policy in saved_policies(run):
        logged = [row[f"policy/{policy.name}/grad_norm"] for row in steps(run)]
        assert curves[policy.name] == pytest.approx(logged, rel=1e-3)

    logged = [episode for log in (run / "episodes").iterdir() for episode in lines(log)]
    assert sorted(map(texts, shown["episodes"])) == sorted(map(texts, logged))


def test_a_stored_leagues_report_has_its_stored_ratings(roots, runs):
    check_same_results(report(runs["league"])["ratings"], expected(roots["a1376b3"])["rate"]["league"])


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_exports_each_policy(runs, name, tmp_path):
    main(["export", str(runs[name]), str(tmp_path / "out")])
    for policy in saved_policies(runs[name]):
        (weights,) = policy.glob("*.safetensors")
        assert (tmp_path / "out" / policy.name / weights.name).read_bytes() == weights.read_bytes()


@pytest.mark.parametrize(("name", "policy"), [("agon", "b"), ("league", "a")])
def test_a_stored_adapter_merges_into_its_base(roots, runs, name, policy, tmp_path):
    base, adapter = roots[RUNS[name]] / "model", saved_policies(runs[name])[0].with_name(policy)
    main(["export", str(runs[name]), str(tmp_path / "merged"), "--merge", "--policy", policy])
    merged = peft_logprobs(tmp_path / "merged", None, *PROBE)
    torch.testing.assert_close(merged, peft_logprobs(base, adapter, *PROBE))
    assert not torch.allclose(merged, peft_logprobs(base, None, *PROBE), atol=1e-3)


@pytest.mark.parametrize("release", stored.RELEASES)
def test_a_stored_index_finds_what_it_found_then(roots, release):
    then = expected(roots[release])["search"]
    assert {query: stored.search(roots[release] / "index", query) for query in then} == then
    assert "Bo is red" in then["Who is Bo?"]


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("ppo", "critic/optim_world_size_1_rank_0.pt"),
        ("routing", "recipe/router.safetensors"),
        ("league", "policies/b/model.safetensors"),
        ("overlap", "next_episodes.jsonl"),
    ],
)
def test_a_stored_checkpoint_passes_the_checks_until_a_file_is_cut(name, file, tmp_path):
    root = stored.unpack(RUNS[name], tmp_path)
    shutil.rmtree(root / name / "run/global_step_4", ignore_errors=True)
    command = (RUNS[name], root, name, "trainer.total_training_steps=4")
    assert prepare(stored.config(*command)).step == 3
    path = root / name / "run/global_step_3" / file
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(ArenaError, match=f"{file} is cut short.*global_step_2 is intact"):
        prepare(stored.config(*command))
