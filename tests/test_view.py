"""`verl-arena view`: what it serves, what it refuses, and a run that grows while it is watched."""

import gzip
import socket

import pytest
from fastapi.testclient import TestClient

from tests.browser import viewing
from tests.test_episode_browser import episode, noisy_steps, turn
from tests.test_report import logged
from verl_arena import ArenaError, read_episodes, read_lines
from verl_arena.results.report.server import view_app
from verl_arena.tools.main import main

PRIVATE = '{"step": 7, "id": "p", "answer": "private", "private": 1}\n'


@pytest.fixture
def run(tmp_path):
    (tmp_path / "outside.jsonl").write_text(PRIVATE)
    run = logged(tmp_path / "run", noisy_steps([1, 2], lambda step: 8))
    run.config.write_text(PRIVATE)
    return run


def client_of(run):
    return TestClient(view_app(run), base_url="http://127.0.0.1:8090")


def test_a_log_is_served_as_it_is_on_disk(run):
    client = client_of(run)
    assert [log["id"] for log in client.get("/logs").json()["logs"]] == ["train-1", "train-2"]
    assert client.get("/logs/train-2").content == (run.episodes / "train_000002.jsonl.gz").read_bytes()


@pytest.mark.parametrize(
    "path",
    [
        "/config.yaml",
        "/episodes/train_000001.jsonl.gz",
        "/logs/..%2Fconfig.yaml",
        "/logs/%2E%2E%2F%2E%2E%2Foutside.jsonl",
        "/logs/train_000001.jsonl.gz",
        "/problem?split=../../outside&id=p",
        "/docs",
    ],
)
def test_no_request_names_a_file(run, path):
    reply = client_of(run).get(path)
    assert reply.status_code in (404, 422)
    assert "private" not in reply.text


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("episodes/train_000007.jsonl", "/logs/train-7"),
        ("failures/train_000007.jsonl", "/logs/failed-train-7"),
        ("problems/val.jsonl", "/problem?split=val&id=p"),
        ("ratings/step_7.json", "/summary"),
        ("metrics.jsonl", "/summary"),
    ],
)
def test_a_link_that_leaves_the_run_folder_is_not_followed(run, name, path):
    client, link = client_of(run), run.path / name
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(run.path.parent / "outside.jsonl")
    reply = client.get(path)
    assert reply.status_code == 409
    assert "private" not in reply.text.replace(str(run.path), "")
    with pytest.raises(ArenaError, match=f"{name} is a link that leaves the run folder"):
        view_app(run)


def test_a_request_under_another_sites_name_is_refused(run):
    assert client_of(run).get("/logs", headers={"Host": "other.example:8090"}).status_code == 400


def test_a_port_that_is_taken_is_named(run):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SystemExit, match="Name another with --port"):
        main(["view", str(run.path), "--port", str(taken.getsockname()[1])])


def test_the_page_follows_a_live_run_and_keeps_what_the_reader_has_open(browser, run):
    with viewing(run.path) as address:
        browser.visit(address)
        browser.press("summary")
        logged(run.path, {3: [episode(turn(text="new"), score=1.0)]})
        browser.until("Object.values(Chart.instances)[0]?.data.datasets[0].data.length === 3")
        assert len(browser.texts("details[open]")) == 1
        browser.choose(sort="longest")
        assert browser.texts("#step option:checked") == ["train 2"]
        browser.choose(step="train 3")
        assert browser.texts(".said") == ["new"]
        browser.check_clean()
    browser.until("document.getElementById('live').textContent === 'verl-arena view does not answer.'")


def test_a_page_reads_only_the_logs_that_it_needs(browser, tmp_path):
    large = [episode(turn(text="x" * 2**18)) for _ in range(70)]
    with viewing(logged(tmp_path, dict.fromkeys(range(1, 6), large)).path) as address:
        for place in ("", "#step=all", "#episode=train-5-9"):
            browser.visit(address + place)
            loaded = browser.execute_script("return performance.getEntriesByType('resource').map(({name}) => name)")
            assert [name for name in loaded if "/logs/" in name] == [f"{address}logs/train-5"]
        browser.get("about:blank")


def test_uncompressed_logs_open_beside_compressed_ones_and_a_cut_one_is_named(browser, run):
    first, second = sorted(run.episodes.iterdir())
    rows = read_lines(first)
    first.with_suffix("").write_bytes(gzip.decompress(first.read_bytes()))
    assert len(list(read_episodes(run.path))) == 16
    first.unlink()
    assert read_lines(first.with_suffix("")) == rows
    second.write_bytes(second.read_bytes()[:-500])
    with viewing(run.path) as address:
        browser.visit(f"{address}#step=all")
        assert {f"train-1-{line}" for line in range(1, 9)} <= set(browser.texts(".link"))
        assert browser.texts("#damage p")[0].startswith("The log train-2 cannot be read from line")
        assert "train_000002.jsonl.gz is cut short" in browser.texts("header .remark")[0]
        browser.get("about:blank")


def test_a_resume_sets_later_compressed_logs_aside(run):
    aside = run.rewind(1)
    assert [log.id for log in run.episode_logs()] == ["train-1"]
    assert len(read_lines(aside / "episodes/train_000002.jsonl.gz")) == 8
