"""Writing aside, JSON lines, retries and overrides."""

import asyncio

import pytest
from omegaconf import OmegaConf

from verl_arena import ArenaError
from verl_arena.hydra_config.overrides import apply_override, overridden_keys
from verl_arena.utils import retry
from verl_arena.utils.files import written_aside
from verl_arena.utils.json_lines import read_lines, scan_lines


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    target = tmp_path / "file"
    target.write_text("old")
    with pytest.raises(KeyError), written_aside(target) as aside:
        aside.write_text("half")
        raise KeyError
    assert list(tmp_path.iterdir()) == [target]
    assert target.read_text() == "old"


def test_a_merged_folder_replaces_its_own_entries_and_ignores_what_a_killed_writer_left(tmp_path):
    target = tmp_path / "folder"
    for name in ("folder/notes", "folder/part/old", ".folder.partial/stale"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    with written_aside(target, merge=True) as aside:
        (aside / "part").mkdir(parents=True)
        (aside / "part/new").touch()
    files = [str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()]
    assert sorted(files) == ["folder/notes", "folder/part/new"]


def test_lines_are_read_from_an_offset_and_an_unended_one_only_in_a_finished_file(tmp_path):
    path = tmp_path / "rows.jsonl"
    path.write_bytes(b'\xef\xbb\xbf{"n": 1}\r\n\r\n{"n": 2}\n{"n": 3}')
    first, second = scan_lines(path)
    assert read_lines(path) == [{"n": 1}, {"n": 2}]
    assert second.number == 3
    assert [line.parse() for line in scan_lines(path, first.end, finished=True)] == [{"n": 2}, {"n": 3}]


def test_only_a_passing_fault_is_tried_again_and_after_ever_longer_pauses():
    pauses = []

    async def pause(seconds):
        pauses.append(seconds)

    @retry.retried("a server")
    async def ask():
        raise retry.PassingFault("down") if len(pauses) < 7 else ValueError("wrong")

    with pytest.raises(ValueError, match="wrong"):
        asyncio.run(ask.retry_with(sleep=pause)())
    assert pauses == pytest.approx([1.1 * seconds for seconds in (1, 2, 4, 8, 16, 30, 30)], rel=0.1)


def overridden(item):
    config = OmegaConf.create({"a": {"b": 1, "c": {"d": 2}}})
    OmegaConf.set_struct(config, True)
    apply_override(config, item, "config.yaml")
    return OmegaConf.to_container(config)["a"]


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        ("a.b=1e-3", {"b": 0.001, "c": {"d": 2}}),
        ("a.b=null", {"b": None, "c": {"d": 2}}),
        ("a.b='x: {y}'", {"b": "x: {y}", "c": {"d": 2}}),
        ("a.c={d:3}", {"b": 1, "c": {"d": 3}}),
        ("+a.c={e:[x,y]}", {"b": 1, "c": {"d": 2, "e": ["x", "y"]}}),
        ("++a.b=5", {"b": 5, "c": {"d": 2}}),
        ("~a.c", {"b": 1}),
        ("a.b='Be brief, please'", {"b": "Be brief, please", "c": {"d": 2}}),
        ("+a.e='données.csv'", {"b": 1, "c": {"d": 2}, "e": "données.csv"}),
    ],
)
def test_a_saved_config_takes_overrides_as_training_does(item, expected):
    assert overridden(item) == expected


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ("a.x=1", "a.x=1: config.yaml has no such key"),
        ("a.c={x:1}", "has no such key"),
        ("~a.x", "has no such key"),
        ("~x.y", "has no such key"),
        ("a.b", "Write KEY=VALUE"),
        ("a.b=[1", "Put it in quotes"),
        ("a.b=Be brief, please", "Put it in quotes"),
    ],
)
def test_a_wrong_override_is_refused(item, message):
    with pytest.raises(ArenaError, match=message):
        overridden(item)


def test_the_keys_of_overrides_are_found_whatever_their_prefix():
    assert overridden_keys(["+recipe=agon", "++a.b='c=d'", "~e"]) == {"recipe", "a.b", "e"}
