"""No option of `verl-arena` is overridden or ignored without a word."""

import argparse
import importlib
import json

import pytest

from tests.e2e.runs import write_problems
from tests.support import add_checkpoint, open_config
from verl_arena import ArenaError
from verl_arena.hydra_config.compose import compose
from verl_arena.hydra_config.problems import deals, read_splits
from verl_arena.hydra_config.settings import settings_of
from verl_arena.tools import targets
from verl_arena.tools.main import VERBS, main, parse


def options_with_values(verb):
    """Yield each option, with the words that the subcommand needs beside it."""
    parser = argparse.ArgumentParser()
    importlib.import_module(f"verl_arena.tools.{'trying' if verb == 'try' else verb}").add_arguments(parser)
    for action in parser._actions:
        needed = [own for own in parser._actions if own.required and own is not action]
        if action.option_strings and action.nargs != 0:
            yield action, [word for own in needed for word in (*own.option_strings[:1], "x")]


@pytest.mark.parametrize("verb", VERBS)
def test_a_repeated_option_keeps_both_values_or_is_refused(verb, capsys):
    for action, needed in options_with_values(verb):
        flag, count = action.option_strings[0], action.nargs or 1
        first, second = list(action.choices or "12")[:2]
        try:
            args = parse([verb, *needed, flag, *[first] * count, flag, *[second] * count])
        except SystemExit:
            assert "was given twice, and takes one value" in capsys.readouterr().err, flag
        else:
            assert len(getattr(args, action.dest)) == 2, flag


@pytest.fixture
def demo(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return ["+recipe=grpo", "hardware=cpu", "scale=demo", f"actor_rollout_ref.model.path={tiny}"]


def problems_of(*words):
    args = parse(["eval", *map(str, words)])
    target = targets.find_target(args)
    return targets.find_problems(target, target.arena(), args)


def test_named_problems_are_not_cut_by_the_scale(demo, tmp_path, capsys):
    many, few = write_problems(tmp_path / "many.jsonl", 40), write_problems(tmp_path / "few.jsonl", 3)
    assert len(problems_of(*demo, "--data", many, "--data", few)) == 43
    assert len(problems_of(*demo, "--data", many, "--limit", 30)) == 30
    assert len(problems_of(*demo, f"data.val_files={many}", "data.val_max_samples=5")) == 5
    assert len(problems_of(*demo, "--limit", 30)) == 30
    assert len(problems_of(*demo, "--data", few, "--limit", 30)) == 3
    assert "--limit is 30, and there are only 3 problems" in capsys.readouterr().err


def test_a_dropped_problem_does_not_count_towards_the_limit(demo, tmp_path):
    rows = [{"question": text, "answer": 1} for text in ("Long. " * 200, "A?", "B?", "C?")]
    (tmp_path / "a.json").write_text(json.dumps(rows))
    problems = problems_of(*demo, "--data", "a.json", "--limit", 2, "data.filter_overlong_prompts=true")
    assert [problem.text for problem in problems] == ["A?", "B?"]


def test_a_run_gives_more_than_it_stored_but_none_that_it_trained_on(demo, tiny, tmp_path):
    file = write_problems(tmp_path / "all.jsonl", 400)
    plan = open_config(compose([*demo, f"data.train_files={file}", "trainer.default_local_dir=run"]))
    add_checkpoint(plan, tiny, 1, policies="a")
    assert problems_of("run") == plan.val
    assert len(problems_of("run", "data.val_max_samples=5")) == 5
    assert problems_of("run", "--limit", 30)[:24] == plan.val
    assert len(problems_of("run", "--limit", 100)) == 40

    write_problems(file, 430)
    assert not {problem.id for problem in problems_of("run", "--limit", 100)} & {problem.id for problem in plan.train}
    file.unlink()
    assert problems_of("run", "--limit", 100) == plan.val
    with pytest.raises(ArenaError, match="A run keeps its validation problems"):
        problems_of("run", "arena.data.held_out=100")


def test_a_game_plays_as_many_deals_as_the_limit_says(demo):
    assert len(problems_of("+recipe=kuhn", *demo[1:], "--limit", 150)) == 150
    config = compose(["+recipe=kuhn", *demo[1:], "arena.data.held_out=150"])
    assert len(deals(config, settings_of(config))[1]) == 150


def test_training_validates_on_all_that_the_command_holds_out(demo, tmp_path, capsys):
    def validated(*overrides):
        config = compose([*demo, f"data.train_files={write_problems(tmp_path / 'a.jsonl', 400)}", *overrides])
        return len(read_splits(config, settings_of(config))[1])

    assert validated("arena.data.held_out=50") == 50
    assert validated("arena.data.held_out=50", "data.val_max_samples=7") == 7
    assert capsys.readouterr().err == ""
    assert validated() == 24
    assert "validation uses the first 24 of 40 problems" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("eval +recipe=grpo --served a=x", "--served is for a server"),
        ("serve +recipe=grpo --api-key-env KEY", "--api-key-env is for a server"),
        ("eval +recipe=grpo --endpoint URL --served a=x --served a=y", "the policy a twice"),
        ("eval +recipe=grpo --data a.csv data.val_files=b.csv", "both name the problems"),
        ("export run out --dtype bfloat16", "--dtype needs --merge"),
        ("export run out --verl-tag v1", "--verl-tag goes with --verl-recipe"),
        ("export --verl-recipe agon --merge", "--merge is for a run's policies"),
    ],
)
def test_an_option_that_would_have_no_effect_is_refused(words, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=message):
        main(words.split())


def test_files_may_follow_an_option():
    assert parse(["data", "a.csv", "--text", "q", "b.csv"]).files == ["a.csv", "b.csv"]


def test_eval_replaces_only_its_own_results(demo, tmp_path):
    words = ["eval", *demo, "data.max_response_length=2", "--limit", "1", "--output", "out.json"]
    main(words)
    main(words)
    (tmp_path / "out.json").write_text('{"mine": 1}')
    with pytest.raises(SystemExit, match="did not write it"):
        main(words)
    assert (tmp_path / "out.json").read_text() == '{"mine": 1}'


def test_an_error_is_printed_without_a_credential(tmp_path):
    with pytest.raises(SystemExit, match=r"a\.csv\?api_key=\*\*\*$"):
        main(["data", f"{tmp_path}/a.csv?api_key=abcdef123"])
