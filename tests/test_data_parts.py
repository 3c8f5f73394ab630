"""Every part of a problem reaches the model, and a column that does not is named."""

import json

import datasets
import openpyxl
import pandas
import pyarrow
import pyarrow.feather
import pytest

from tests.test_data import PAIRS, ROWS, lines, pairs, read  # noqa: F401
from verl_arena import ArenaError
from verl_arena.data import read_problems

# ruff: noqa: F811
STORY = "Ann has two cats, and each of them has four legs."


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def system(text):
    return {"role": "system", "content": text}


def in_each_format(read, row):
    files = {"a.jsonl": lines(row), "a.parquet": [row], "a.csv": pandas.DataFrame([row]).to_csv()}
    return [problem for name, content in files.items() for problem in read(name, content)]


@pytest.mark.parametrize(
    ("row", "text"),
    [
        ({"Question": "Legs?", "Body": STORY}, f"{STORY}\nLegs?"),
        ({"question": "Legs?", "context": STORY, "title": "Cats"}, f"{STORY}\nLegs?"),
        ({"story": STORY, "question": "Legs?"}, f"{STORY}\nLegs?"),
        ({"instruction": "Add the two", "input": "3 and 4"}, "Add the two\n3 and 4"),
        ({"instruction": "Add 4 to it", "input": "4"}, "Add 4 to it\n4"),
        ({"instruction": "Add 3 and 4", "input": ""}, "Add 3 and 4"),
        ({"instruction": "Count.", "passage": STORY, "question": "Legs?"}, f"Count.\n{STORY}\nLegs?"),
        ({"title": "How many legs?", "body": STORY}, f"How many legs?\n{STORY}"),
        ({"description": "Add.", "input_format": "Two numbers."}, "Add.\nTwo numbers."),
        ({"context": STORY, "question": f"{STORY} Legs?"}, f"{STORY} Legs?"),
        ({"instruction": "Add 3 and 4", "text": "### Add 3 and 4\n### 7"}, "Add 3 and 4"),
        ({"history": "She coughs.", "question": "Why?"}, "She coughs.\nWhy?"),
    ],
)
def test_the_columns_of_one_problem_are_joined(read, row, text):
    assert pairs(in_each_format(read, row | {"output": "7"})) == [(text, "7")] * 3


def test_passages_and_tables_are_written_out(read):
    row = {"context": ["One.", "Two."], "table": [["é", 1]], "question": "Q", "answer": 1}
    assert read("a.jsonl", lines(row))[0].text == 'One.\nTwo.\n[["é", 1]]\nQ'


@pytest.mark.parametrize(
    ("row", "context"),
    [
        ({"system": "Work modulo 5.", "question": "Q"}, [system("Work modulo 5.")]),
        ({"System Prompt": "S", "messages": [user("Q")]}, [system("S")]),
        ({"system": "S", "messages": [system("S"), user("Q")]}, [system("S")]),
        ({"system": "", "question": "Q"}, []),
        ({"messages": [user("Q"), system("S")]}, [system("S")]),
        ({"system": "S", "history": [["1?", "2"]], "instruction": "Q"}, [system("S"), user("1?"), assistant("2")]),
        ({"history": [], "instruction": "Q"}, []),
        ({"context": [user("1?"), assistant("2")], "question": "Q"}, [user("1?"), assistant("2")]),
    ],
)
def test_a_system_prompt_and_earlier_turns_become_the_context(read, row, context):
    for problem in in_each_format(read, row | {"answer": "2"}):
        assert problem.text == "Q"
        assert list(problem.context) == context


def test_a_passage_in_merged_cells_belongs_to_each_of_their_questions(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Question", "Answer", "Passage"], ["Legs?", 8, STORY], ["Tails?", 2], [], ["1 + 1?", 2]):
        book.active.append(row)
    book.active.merge_cells("C2:C4")
    book.save(tmp_path / "a.xlsx")
    texts = [problem.text for problem in read_problems(str(tmp_path / "a.xlsx"))]
    assert texts == [f"{STORY}\nLegs?", f"{STORY}\nTails?", "1 + 1?"]


def test_the_system_prompt_can_be_named_or_left_out(read):
    row = {"system": "S", "rules": "R", "prompt": [system("T"), user("Q")], "answer": "2"}
    assert read("a.jsonl", lines(row), system="rules")[0].context == (system("R"), system("T"))
    assert read("a.jsonl", lines(row), system="none")[0].context == ()


def test_columns_that_are_not_used_are_named(read, capsys):
    row = {"ID": "c-1", "Body": STORY, "Question": "Legs?", "Equation": "2 * 4", "Answer": 8.0}
    read("a.jsonl", lines(row))
    assert "from Body + Question, and answers from Answer. Not used: Equation.\n" in capsys.readouterr().err
    assert read("a.jsonl", lines(row), text="Question")[0].text == "Legs?"
    assert "Not used: Body, Equation.\n" in capsys.readouterr().err


def test_latex_that_json_swallowed_is_put_right_in_the_question_too(read):
    assert read("a.jsonl", r'{"question": "Halve \frac{1}{2} \times 4", "answer": 1}')[0].text == (
        r"Halve \frac{1}{2} \times 4"
    )


def test_a_completion_may_be_a_chat(read):
    assert pairs(in_each_format(read, {"prompt": [user("Q")], "completion": [assistant("7")]})) == [("Q", "7")] * 3


def test_options_that_count_from_zero_keep_the_first(read):
    row = {"question": "Which?", "option0": "Rome", "option1": "Paris", "option2": "Oslo", "label": 0}
    assert pairs(read("a.jsonl", lines(row))) == [("Which?\n\nA. Rome\nB. Paris\nC. Oslo", "A")]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"text": STORY, "question": "Legs?"}, "line 1: the text could be in text or question"),
        ({"instruction": "Sum it up.", "text": STORY}, "the text could be in text or instruction"),
        ({"context": STORY, "question": ""}, "no problem text in 'question'"),
        ({"question": "Which?", "option_a": "Rome", "option_b": "Paris"}, "'Oslo' is none of its options"),
        ({"messages": [user("1?"), assistant("") | {"tool_calls": [{"id": "c"}]}, user("Q")]}, "has tool_calls"),
    ],
)
def test_a_row_that_would_lose_a_part_is_refused(read, row, message):
    with pytest.raises(ArenaError, match=message):
        read("a.jsonl", lines(row | {"answer": "Oslo"}))


def test_earlier_calls_and_their_results_are_kept_and_a_call_is_no_answer(read):
    call = {"id": "c", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
    calling = assistant(None) | {"tool_calls": [call]}
    history = [user("1?"), calling, {"role": "tool", "tool_call_id": "c", "content": "2"}]
    (problem,) = read("a.jsonl", lines({"messages": [*history, user("Q")], "answer": "2"}))
    assert list(problem.context) == [history[0], calling | {"content": ""}, history[2]]
    with pytest.raises(ArenaError, match="last reply has tool_calls"):
        read("b.jsonl", lines({"messages": [user("Q"), calling]}))


@pytest.mark.parametrize(
    "more",
    [
        {"data": [1, 2, 3]},
        {"items": ["a", "b"]},
        {"data": []},
        {"examples": [{"input": "1", "output": "2"}]},
        {"columns": ["a", "b"], "data": [[1, 2]]},
    ],
)
def test_one_row_with_a_list_is_a_row(read, more):
    assert pairs(read("a.jsonl", lines({"question": "Sum?", "answer": "6"} | more))) == [("Sum?", "6")]
    assert pairs(read("a.jsonl", lines({"question": "Sum?"} | more), answer="none")) == [("Sum?", None)]


@pytest.mark.parametrize("key", ["data", "questions", "test"])
def test_rows_may_be_wrapped_under_any_name_beside_a_description(read, key):
    assert pairs(read("a.json", json.dumps({"description": "Sums", "tags": ["easy"], key: ROWS}))) == PAIRS


def test_two_wrapped_lists_are_named(read):
    with pytest.raises(ArenaError, match="has rows under train and test"):
        read("a.json", json.dumps({"train": ROWS, "test": ROWS}))


def test_a_key_may_change_its_case_from_row_to_row(read):
    assert pairs(read("a.jsonl", lines(ROWS[0], {key.title(): value for key, value in ROWS[1].items()}))) == PAIRS


def test_arrow_files(read, tmp_path):
    datasets.Dataset.from_list(ROWS).save_to_disk(tmp_path / "saved")
    (tmp_path / "loose").mkdir()
    pyarrow.feather.write_feather(pyarrow.Table.from_pylist(ROWS), tmp_path / "loose/train.arrow")
    pandas.DataFrame(ROWS).to_feather(tmp_path / "a.feather")
    for spec in ("saved/data-00000-of-00001.arrow", "loose/train.arrow", "loose", "a.feather"):
        assert pairs(read_problems(str(tmp_path / spec))) == PAIRS
    for content in (b"", b"question,answer\n", (tmp_path / "a.feather").read_bytes()[:-20]):
        with pytest.raises(ArenaError, match="as an Arrow file"):
            read("broken.arrow", content)
