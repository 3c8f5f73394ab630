"""Run folders that a crash or a full disk has damaged, and credit that would cost without bound."""

import base64
import gzip
import json
import re

import pytest

from tests.support import add_checkpoint, open_config, scripted_arena, settings, train
from tests.test_loop import Run
from tests.test_preflight import config  # noqa: F401
from verl_arena import ArenaError, Problem, derive_seed
from verl_arena.plugins.launch.preflight import prepare
from verl_arena.results.metrics import training_metrics
from verl_arena.tools.main import VERBS, main
from verl_arena.tools.testing import rehearse

# ruff: noqa: F811


@pytest.mark.parametrize(
    "name",
    [
        "policies/b/adapter_model.safetensors",
        "policies/a/adapter_config.json",
        "optimizer/a.safetensors",
        "manifest.json",
    ],
)
def test_a_cut_checkpoint_is_named_before_ray_starts_and_so_is_the_one_before(config, tiny, name):
    plan = open_config(config())
    first, last = (add_checkpoint(plan, tiny, step) for step in (1, 2))
    (last / name).write_bytes((last / name).read_bytes()[:-9])
    with pytest.raises(ArenaError, match="global_step_2.* global_step_1 is intact: add") as refusal:
        prepare(config())
    assert open_config(config(*str(refusal.value).split()[-2:])).checkpoint == first
    assert prepare(config()).checkpoint == first


def test_a_damaged_line_of_metrics_is_named_and_kept_and_the_run_goes_on(config, tiny):
    plan = open_config(config())
    add_checkpoint(plan, tiny, 3)
    plan.run.metrics.write_bytes(damaged := b'{"step": 1}\n{"st\xff\x00\n{"step": 3}\n')
    resumed = open_config(config())
    assert f"note: {plan.run.metrics}, line 2 is damaged and is left out." in resumed.header
    assert plan.run.read_metrics() == [{"step": 1}, {"step": 3}]
    assert (plan.run.path / "previous/1/metrics_damaged.jsonl").read_bytes() == damaged


def test_a_report_names_the_damaged_logs_and_shows_the_rest(tmp_path, capsys):
    run = Run(tmp_path, val_every=2).train().folder
    for path in (run.episodes / "train_000002.jsonl.gz", run.episodes / "val_000004.jsonl.gz"):
        path.write_bytes(path.read_bytes()[:-40])
    first, _, *rest = run.metrics.read_text().splitlines(keepends=True)
    run.metrics.write_text("".join([first, "[]\n", *rest]))
    main(["report", str(tmp_path)])
    notes = capsys.readouterr().err
    assert [
        notes.count(name) for name in ("metrics.jsonl, line 2", "train_000002.jsonl.gz is cut short", "val_000004")
    ] == [1] * 3
    data = json.loads(re.search(r'<script id="data"[^>]*>(.*?)</script>', run.report.read_text(), re.DOTALL)[1])
    held = {log["id"]: gzip.decompress(base64.b64decode(log["gzip"])).count(b"Question") for log in data["logs"]}
    assert 0 < held["train-2"] < held["train-1"]


async def long_talk(problem, team):
    said = ""
    for _ in range(100):
        turn = await team.solver.say(said)
        said = turn.text
    return turn


def talker(answer, **credit):
    own = settings(workflow={"name": f"{__name__}.long_talk"}, credit=credit)
    return scripted_arena(lambda policy, prompt, seed: f"{derive_seed(prompt, seed)} #### {answer}", own)


def test_blame_ends_its_search_at_the_limit_and_says_so_first():
    arena = talker(8, blame={"judge": {"rollouts": 4}, "repair_judge": {"rollouts": 4}})
    assert "at most 4,000 generations per episode, 32,000 per step" in arena.crediting.cost_lines(8)[0]
    (episode,) = train(arena)
    assert episode.cost["generations"] == len(arena.sampler.calls) == 100 + 4000
    assert episode.turns[0].notes["first_error"] and training_metrics([episode])["count/unfinished_blames"] == 1


def test_other_rules_are_refused_or_stopped_at_the_limit():
    roles = {f"r{n}": {"policy": "a"} for n in range(20)}
    own = settings(
        roles=roles, workflow={"name": "tests.support.first_role"}, credit={"name": "shapley", "exact_up_to": 20}
    )
    with pytest.raises(ArenaError, match="1,048,575 times, over arena.credit.max_generations=4000"):
        scripted_arena(None, own)
    with pytest.raises(ArenaError, match="more than arena.credit.max_generations=50 generations"):
        train(talker(7, name="message_split", max_generations=50))


def test_a_key_in_the_wrong_place_is_told_where_it_belongs():
    with pytest.raises(ArenaError, match="policies.b.train: unknown key. It belongs under arena.roles.NAME.$"):
        settings(policies={"b": {"train": False}})
    with pytest.raises(ArenaError, match="policies.b.trian: unknown key.$"):
        settings(policies={"b": {"trian": False}})
    with pytest.raises(ArenaError, match="Did you mean 'train'"):
        settings(roles={"solver": {"policy": "a", "trian": False}})


def test_a_folder_may_be_named_as_text(tmp_path):
    main(["new", str(tmp_path / "mine")])
    episode = rehearse("mine", Problem("3 + 4?", "7"), lambda *_: "#### 7", config_dir=str(tmp_path / "mine"))
    assert len(episode.turns) == 3


@pytest.mark.parametrize("verb", [(), *((verb,) for verb in VERBS)])
def test_every_help_is_shown(verb, capsys):
    with pytest.raises(SystemExit) as leaving:
        main([*verb, "--help"])
    assert leaving.value.code == 0 and "usage: verl-arena" in capsys.readouterr().out
