"""`verl-arena try` and `verl-arena sft`, on a tiny model."""

import io
import shlex
from pathlib import Path

import pytest
from transformers import AutoTokenizer

from tests.e2e.runs import write_problems
from tests.support import open_config, train
from tests.test_tools import lookup, user_of
from verl_arena import Problem, write_lines
from verl_arena.hydra_config.compose import compose
from verl_arena.results.transcript import turn_text
from verl_arena.storage.run_folder import RunFolder
from verl_arena.tools.main import main
from verl_arena.tools.warm_start import fitting


@pytest.fixture
def small(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    problems = write_problems(tmp_path / "problems.jsonl", 20)
    return ["hardware=cpu", f"actor_rollout_ref.model.path={tiny}", f"data.train_files={problems}"]


def test_try_shows_each_prompt_as_the_model_gets_it_and_each_reward(small, capsys):
    main(["try", "+recipe=agon", "Is x = 2 \x1b[2J?", *small, "--answer", "7", "data.max_response_length=5"])
    printed = capsys.readouterr().out
    assert printed.index("== drafter (base) ==") < printed.index("== challenger (base) ==")
    assert printed.count("<|user|>Is x = 2 \\x1b[2J?<|end|><|assistant|>") == 1 and "\x1b" not in printed
    assert "result    wrong, score 0\nexpected  7\n" in printed and "correct +0, format +0" in printed


def test_try_without_a_text_or_without_a_gold(small, capsys):
    main(["try", "+recipe=grpo", *small, "data.max_response_length=5"])
    assert "What is " in (printed := capsys.readouterr().out) and "expected  " in printed
    main(["try", "+recipe=grpo", *small, "data.max_response_length=5", "--seed", "1", "Hello"])
    assert capsys.readouterr().out.endswith("Give --answer to see rewards and credit.\n")
    with pytest.raises(SystemExit, match="Put the problem in quotes"):
        main(["try", "+recipe=grpo", "What", "is", "it"])


def test_try_shows_judges_and_tool_calls(small, capsys):
    judge = [
        "+arena.roles.critic={judge:true}",
        "arena.credit.name=first_error",
        "arena.credit.blame={judge:{role:critic}}",
    ]
    main(["try", "+recipe=grpo", "1 + 1?", "--answer", "2", *small, "data.max_response_length=5", *judge])
    assert "== critic (judge) ==" in capsys.readouterr().out
    (episode,) = train(user_of([lookup], ["<lookup>x</lookup>", "done"]))
    assert "call of lookup with x:\n  | x means" in turn_text(episode.final, "")


def test_a_person_takes_a_seat_and_sees_no_other_seats_prompt_before_the_end(small, capsys, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("It is\\\n#### 7\n"))
    main(
        ["try", "+recipe=agon", "3 + 4?", "--answer", "7", "--seat", "challenger", *small, "data.max_response_length=5"]
    )
    assert "answer:\n  | It is\n  | #### 7\n" in (printed := capsys.readouterr().out) and "result    correct" in printed

    main(["new", "guess", "--game"])
    monkeypatch.setattr("sys.stdin", io.StringIO("neither\n" + "red\nblue\n" * 9))
    game = ["try", "+recipe=guess", "--config-dir", "guess", *small[:2]]
    roles = list(compose(["+recipe=guess", "hardware=cpu"], "guess").arena.roles)
    capsys.readouterr()
    main([*game, "--seat", roles[-1]])
    playing, _, after = capsys.readouterr().out.partition("+recipe=guess, untrained")
    assert playing.count("One of ") == 2 and playing.count("[user]") == 1 and "payoffs   " in after
    with pytest.raises(SystemExit, match="--seat: 'nobody' is not one of"):
        main([*game, "--seat", "nobody"])


def write_examples(*rows):
    write_lines(Path("examples.jsonl"), rows)
    return ["--examples", "examples.jsonl", "--output", "warm"]


def test_sft_teaches_each_policy_its_own_role_and_training_starts_from_it(small, capsys):
    recipe = [
        "+recipe=agon_fixed_roles",
        *small,
        "arena.prompts.solve_examples=[]",
        "arena.prompts.challenge_examples=[]",
    ]
    chat = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "aaa"}]
    challenge = {"role": "challenger", "summary": "aaa", "messages": [chat[0], chat[1] | {"content": "bb"}]}
    examples = write_examples({"role": "drafter", "messages": chat}, challenge)
    main(["sft", *recipe, *examples, "--epochs", "60", "--lr", "1e-2"])
    overrides = shlex.split(capsys.readouterr().out.splitlines()[-1])
    assert open_config(compose([*recipe, *overrides])).arena.settings.policies["b"].adapter.endswith("warm/b")

    main(["try", recipe[0], "Why?", *recipe[1:], *overrides, "actor_rollout_ref.rollout.val_kwargs.do_sample=false"])
    drafter, challenger = capsys.readouterr().out.split("== ")[1:]
    assert "answer:\n  | aaa\n" in drafter and "answer:\n  | bb\n" in challenger


def test_sft_on_a_run_learns_its_successes_and_never_a_tools_result(small, tiny, capsys, monkeypatch):
    run = RunFolder("teacher")
    for step, (split, answer) in enumerate([("train", "7"), ("train", "8"), ("val", "9")]):
        arena = user_of([lookup], ["<lookup>x</lookup>", f"#### {answer}"], tool_prompt="")
        run.write_episodes(split, step, train(arena, Problem("Q", "9" if split == "val" else "7"), samples=3))
    taught = {}

    def fit(policy, rows, settings, config, lessons, folder):
        taught[policy] = rows
        return real(policy, rows, settings, config, lessons, folder)

    real = fitting.fit
    monkeypatch.setattr(fitting, "fit", fit)
    whole = ["actor_rollout_ref.model.lora_rank=0", "data.max_response_length=200"]
    main(["sft", "+recipe=grpo", *small, *whole, "--episodes", "teacher", "--output", "warm", "--epochs", "1"])
    ((row,),) = taught.values()
    decode = AutoTokenizer.from_pretrained(tiny).decode
    assert decode([label for label in row["labels"] if label >= 0]) == "<lookup>x</lookup>#### 7<|end|>"
    assert "<result>\nx means" in decode(row["input_ids"])
    override = capsys.readouterr().out.split()[-1]
    assert override.startswith("++arena.policies.a.model=") and open_config(
        compose(["+recipe=grpo", *small, *whole, override])
    )


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"question": "Q", "answer": "A"}, "needs a column `role`"),
        ({"role": "draftr", "question": "Q", "answer": "A"}, "line 1: the role 'draftr'.*Did you mean 'drafter'"),
        ({"role": "challenger", "question": "Q", "answer": "A"}, "line 1: the challenger's prompt has {summary}"),
        ({"role": "drafter", "question": "Q", "answer": "A" * 999}, "no example for any policy"),
    ],
)
def test_sft_refuses_examples_that_it_cannot_use(small, row, message):
    with pytest.raises(SystemExit, match=message):
        main(["sft", "+recipe=agon", *small, *write_examples(row)])
