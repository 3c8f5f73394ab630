"""What `verl-arena sft` makes of a file's rows."""

import pytest

from tests.support import settings
from tests.test_data_parts import assistant, system, user
from verl_arena import ArenaError, write_lines
from verl_arena.tools.warm_start.example_files import from_file


@pytest.fixture
def taught(tmp_path):
    def examples(*rows, prompt="{problem}", **arena):
        write_lines(tmp_path / "a.jsonl", rows)
        arena.setdefault("roles", {"solver": {"policy": "a", "prompt": prompt}})
        return [(one.messages, one.answer) for one in from_file(str(tmp_path / "a.jsonl"), settings(**arena))]

    return examples


@pytest.mark.parametrize(
    ("row", "prompt", "asked"),
    [
        ({"instruction": "Add the two", "input": "3 and 4"}, "{problem}", "Add the two\n3 and 4"),
        ({"instruction": "Add the two", "input": "3 and 4"}, "{input}", "Add the two\n3 and 4"),
        ({"instruction": "Add 3 and 4", "input": ""}, "{problem}", "Add 3 and 4"),
        ({"question": "Add the two", "input": "3 and 4"}, "{problem} / {input}", "Add the two / 3 and 4"),
        ({"question": "Sum?", "context": "3 and 4"}, "{problem} Given {context}", "Sum? Given 3 and 4"),
        ({"question": "Sum?"}, r"{problem} Use \boxed{output}", r"Sum? Use \boxed{output}"),
    ],
)
def test_each_part_is_in_the_prompt_once(taught, row, prompt, asked):
    assert taught(row | {"output": "7"}, prompt=prompt) == [([user(asked)], "7")]


def test_a_system_column_follows_the_roles_own(taught):
    roles = {"solver": {"policy": "a", "system": "Solve it."}}
    row = {"system": "Work modulo 5.", "question": "3 + 4?", "answer": "2"}
    assert taught(row, roles=roles) == [([system("Solve it.\n\nWork modulo 5."), user("3 + 4?")], "2")]


def test_options_are_shown_and_a_worked_answer_stays_as_it_is(taught):
    row = {"question": "Which?", "choices": ["Rome", "Oslo"]}
    asked = [user("Which?\n\nA. Rome\nB. Oslo")]
    assert taught(row | {"answer": 0}, row | {"answer": "North, so B."}) == [(asked, "A"), (asked, "North, so B.")]


def test_chats_and_questions_share_a_file_and_keep_their_order(taught):
    chat = {"messages": [user("B?"), assistant("b") | {"reasoning_content": "Hm."}]}
    rows = [{"question": "A?", "answer": ["a"]}, chat, {}, {"question": "C?", "answer": "c"}]
    assert [answer for _, answer in taught(*rows)] == ["a", "<think>\nHm.\n</think>\n\nb", "c"]


def test_the_runs_column_names_hold_where_the_examples_have_them(taught):
    row = {"question": "Q", "answer": "7", "solution": "3 + 4 = 7"}
    assert taught(row, data={"columns": {"text": "Body", "answer": "solution"}}) == [([user("Q")], "3 + 4 = 7")]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"question": "Q", "answer": ["a", "b"]}], "line 1: the answer .* is not text that can be trained on"),
        ([{"messages": [user("Q"), assistant("a"), {"role": "tool", "content": "r"}, assistant("b")]}], "3 messages"),
        ([], "holds no examples"),
    ],
)
def test_a_row_that_cannot_be_learned_whole_is_refused(taught, rows, message):
    with pytest.raises(ArenaError, match=message):
        taught(*rows)
