"""No command harms what it did not make."""

import json
import os
from pathlib import Path

import pytest

from tests.support import scripted_arena, settings, train
from tests.test_compare import make, template  # noqa: F401
from tests.test_loop import Run
from tests.test_preflight import config  # noqa: F401
from verl_arena.errors import ArenaError
from verl_arena.plugins.launch.preflight import prepare
from verl_arena.storage.run_folder import RunFolder
from verl_arena.storage.study_folder import StudyFolder
from verl_arena.tools import credit
from verl_arena.tools.main import main
from verl_arena.utils.files import require_own, write_output
from verl_arena.utils.json_lines import as_line

# ruff: noqa: F811

OPENING = r'\{\n  "runs": \['


@pytest.mark.parametrize("content", [None, b"", b'{\n  "runs": []}', b'\xef\xbb\xbf{\r\n  "runs": []}'])
def test_an_output_may_be_new_or_empty_or_the_commands_own(tmp_path, content):
    output = tmp_path / "out.json"
    if content is not None:
        output.write_bytes(content)
    assert require_own(output, "eval", OPENING) is None


@pytest.mark.parametrize("content", [b"my notes", b'[{\n  "runs": []}]', b"\xff\xfe\x00"])
def test_another_file_is_refused_as_an_output(tmp_path, content):
    output = tmp_path / "out.json"
    output.write_bytes(content)
    with pytest.raises(ArenaError, match="out.json exists, and `verl-arena eval` did not write it"):
        require_own(output, "eval", OPENING)


def test_a_device_is_an_output_and_a_folder_is_not(tmp_path):
    require_own(Path("/dev/null"), "eval", OPENING)
    with pytest.raises(ArenaError, match="is a folder"):
        require_own(tmp_path, "eval", OPENING)


def test_an_output_that_is_a_link_or_a_pipe_is_written_through(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "file")
    write_output(tmp_path / "link", "text")
    assert (tmp_path / "file").read_text() == "text"

    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        write_output(tmp_path / "pipe", "text")
        assert pipe.read() == "text"


@pytest.mark.parametrize(("mine", "other"), [("gap.html", "gap.json"), ("gap.json", "gap.html")])
def test_compare_writes_neither_file_if_one_is_anothers(make, mine, other):
    Path(mine).write_text("mine")
    with pytest.raises(SystemExit, match=f"{mine} exists, and `verl-arena compare` did not write it"):
        main(["compare", make(1, 0.6), "--output", "gap.json"])
    assert Path(mine).read_text() == "mine"
    assert not Path(other).exists()


def test_compare_replaces_its_own_files_and_keeps_a_dot_in_their_name(make):
    for score in (0.6, 0.7):
        main(["compare", make(1, score), "--output", "lr0.1"])
    assert list(json.loads(Path("lr0.1.json").read_text())["arms"].values()) == [[0.7]]
    assert Path("lr0.1.html").exists()


def test_report_replaces_only_a_report_and_not_one_that_a_linked_copy_shares(tmp_path):
    run = Run(tmp_path, total_steps=1).train().folder
    with pytest.raises(SystemExit, match="metrics.jsonl exists, and `verl-arena report` did not"):
        main(["report", str(tmp_path), "--output", str(run.metrics)])
    main(["report", str(tmp_path)])
    page = run.report.read_text()
    os.link(run.report, tmp_path / "original.html")
    run.append_metrics(2, {"train/score": 1.0})
    main(["report", str(tmp_path)])
    assert (tmp_path / "original.html").read_text() == page != run.report.read_text()


def test_credit_tells_its_own_episodes_from_a_file_of_problems(tmp_path):
    output = tmp_path / "out.jsonl"
    output.write_text('{"problem": "What is 3 + 4?", "answer": "7"}\n')
    with pytest.raises(SystemExit, match="`verl-arena credit` did not write it"):
        main(["credit", "+recipe=shapley", "--output", str(output)])
    (episode,) = train(scripted_arena(lambda *_: "#### 7", settings()))
    output.write_text(as_line(episode.to_json()))
    assert require_own(output, "credit", credit._OPENING) is None


@pytest.mark.parametrize(
    "name", ["config.yaml", "metrics.jsonl", "report.html", "problems/train.jsonl", "global_step_5/actor/model.pt"]
)
def test_a_folder_that_no_run_made_is_refused_if_a_run_would_replace_anything(tmp_path, name):
    (tmp_path / "notes.txt").write_text("mine")
    RunFolder(tmp_path).require_own()
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(ArenaError, match=f"no verl-arena run folder, .* replace its {name.partition('/')[0]}"):
        RunFolder(tmp_path).require_own()


def test_the_launch_refuses_such_a_folder(config):
    Path("config.yaml").write_text("mine")
    with pytest.raises(ArenaError, match="replace its config.yaml"):
        prepare(config("trainer.default_local_dir=."))


def test_a_fresh_start_keeps_the_earlier_run_whole_and_leaves_a_users_files_where_they_are(tmp_path):
    run = Run(tmp_path, total_steps=2, save_every=2).train().folder
    run.report.write_text("the earlier report")
    mine = [run.path / "global_step_2_best/notes.txt", run.episodes / "notes_2024.txt"]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    earlier = RunFolder(run.rewind(None))
    assert earlier.report.read_text() == "the earlier report"
    assert earlier.latest.read_text() == "2"
    assert not run.latest.exists()
    assert all(path.exists() for path in mine)


@pytest.mark.parametrize("name", ["study.json", "comparison.json", "comparison.html"])
def test_a_study_refuses_a_folder_with_anothers_file(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(ArenaError, match=f"{name} exists"):
        StudyFolder(tmp_path).write_manifest("", "val/acc", [])


def test_a_study_of_other_runs_keeps_the_comparison_of_the_one_before(tmp_path):
    folder = StudyFolder(tmp_path)
    first, second = RunFolder(tmp_path / "first"), RunFolder(tmp_path / "second")
    folder.write_manifest("", "val/acc", [first])
    (tmp_path / "comparison.json").write_text("earlier")
    folder.write_manifest("", "val/acc", [first, second])
    assert not (tmp_path / "previous").exists()
    folder.write_manifest("", "val/acc", [second])
    assert (tmp_path / "previous/1/comparison.json").read_text() == "earlier"
