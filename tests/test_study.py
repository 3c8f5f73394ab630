"""Reading a study or a sweep, and deciding which runs share a start."""

from pathlib import Path

import pytest

from tests.e2e.runs import write_problems
from verl_arena import ArenaError
from verl_arena.hydra_config.study_file import ArmSettings, Study, read_study, run_folder_of, study_of_sweep
from verl_arena.plugins.launch.cluster import Shipper
from verl_arena.plugins.launch.study.jobs import open_job, shared_config
from verl_arena.storage.study_folder import StudyFolder
from verl_arena.tools.main import main

FILE = """\
claim: Two beat one.
seeds: [1, 2]
tokens: 500
overrides: [hardware=cpu]
arms:
  grpo: {recipe: grpo}
  16: {recipe: agon, overrides: ["data.max_prompt_length=${data.max_response_length}"]}
"""


def test_a_file_gives_each_run_the_overrides_that_it_would_have_alone(tmp_path):
    (tmp_path / "study.yaml").write_bytes(b"\xef\xbb\xbf" + FILE.replace("\n", "\r\n").encode())
    assert read_study(tmp_path / "study.yaml").overrides_of("16", 2, ["scale=demo"]) == [
        "+recipe=agon",
        "arena.token_budget=500",
        "hardware=cpu",
        "data.max_prompt_length=${data.max_response_length}",
        "scale=demo",
        "arena.seed=2",
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds:", "seed:", "seed: unknown key. Did you mean 'seeds'"),
        ("[1, 2]", "[1, 1]", "a seed twice"),
        ("[1, 2]", "[]", "at least one arm and one seed"),
        ("[1, 2]", str(list(range(300))), "over the limit of 500 runs"),
        ("[1, 2]", "[1, 2", "Cannot read the study"),
        ("16:", "grpo:", "duplicate key grpo"),
        ("claim: Two beat one.", "", "needs a `claim`"),
        ("500", "0", "tokens: Input should be greater"),
        ("hardware=cpu", "arena.seed=3", "sets arena.seed itself: list the `seeds`"),
        ("hardware=cpu", "hardware", "Write KEY=VALUE"),
        (FILE, "", "arms: Field required"),
        (FILE, "- a", "study.yaml: Input should be"),
    ],
)
def test_a_wrong_file_is_refused_before_anything_is_written(tmp_path, monkeypatch, old, new, message):
    monkeypatch.chdir(tmp_path)
    Path("study.yaml").write_text(FILE.replace(old, new))
    with pytest.raises(SystemExit, match=message):
        main(["study", "study.yaml"])
    assert not Path("runs").exists()


def test_every_arm_has_a_folder_of_its_own_inside_the_study():
    folders = {
        run_folder_of(Path("s"), name, 1) for name in ("agon", "Agon", "../agon", "a gon", "a/gon", "", "x" * 300)
    }
    assert len({str(folder).lower() for folder in folders}) == 7
    assert {folder.parents[1] for folder in folders} == {Path("s/arms")}
    assert Path("s/arms/agon/seed-1") in folders


def test_a_sweep_is_a_study_whose_arms_are_all_that_it_sweeps_but_the_seed():
    items = ["+arena=base", "+recipe=agon,grpo", "arena.seed=range(1,3)", "a.lr=1,2", "b=[1,2]"]
    study = study_of_sweep([*items, "trainer.default_local_dir=here"], default_seed=42)
    assert list(study.arms) == ["agon,lr=1", "agon,lr=2", "grpo,lr=1", "grpo,lr=2"]
    assert study.arms["grpo,lr=1"] == ArmSettings("grpo", ("b=[1,2]", "a.lr=1"))
    assert study.seeds == (1, 2)
    assert study_of_sweep(["+recipe=agon"], default_seed=42) == Study({"agon": ArmSettings("agon")}, (42,))


def test_runs_share_a_start_unless_their_workers_would_differ(tiny, tmp_path):
    arms = {
        "agon": ArmSettings("agon", ("actor_rollout_ref.actor.clip_ratio=0.1",)),
        "grpo": ArmSettings("grpo", ("actor_rollout_ref.actor.optim.lr=0.1", "data.max_prompt_length=400")),
        "summed": ArmSettings("agon", ("actor_rollout_ref.actor.loss_agg_mode=seq-mean-token-sum",)),
        "ppo": ArmSettings("grpo", ("algorithm.adv_estimator=gae",)),
    }
    data = f"data.train_files={write_problems(tmp_path / 'problems.jsonl', 20)}"
    common = ("hardware=cpu", "arena.fork_workers=false", f"actor_rollout_ref.model.path={tiny}", data)
    study, folder = Study(arms, (1, 2), overrides=common), StudyFolder(tmp_path / "study")

    def job(arm, seed, *more):
        return open_job(study, arm, seed, folder, None, more, Shipper(folder.path))

    jobs = [job(*run) for run in [("grpo", 1), ("agon", 1), ("agon", 2), ("summed", 1), ("ppo", 1), ("ppo", 2)]]
    starts = list(dict.fromkeys(each.workers for each in jobs))
    assert [starts.index(each.workers) for each in jobs] == [0, 0, 0, 1, 2, 3]
    rollout = shared_config(jobs[:3], folder).actor_rollout_ref.rollout
    assert (rollout.max_model_len, rollout.engine_kwargs.vllm.max_loras) == (512 + 48, 3)
    with pytest.raises(ArenaError, match="summed, seed 2: there are no validation problems"):
        job("summed", 2, "arena.data.held_out=0")
