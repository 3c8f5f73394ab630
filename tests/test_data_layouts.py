"""Files and layouts as they come from the hub, from pandas and from spreadsheets. The rows are our own."""

import base64
import datetime
import gzip
import json
import pickle
import tracemalloc
import zlib

import datasets
import numpy
import openpyxl
import pandas
import pyarrow
import pyarrow.parquet
import pytest

from tests.test_data import CSV, PAIRS, ROWS, lines, pairs, read  # noqa: F401
from tests.timing import cpu_seconds
from verl_arena import ArenaError
from verl_arena.data import Columns, files, json_rows, read_problems, table
from verl_arena.hydra_config.compose import compose
from verl_arena.hydra_config.paths import make_paths_absolute
from verl_arena.reward_fns import code, math, qa

# ruff: noqa: F811
CHAT = [{"role": "system", "content": "It's short."}, {"role": "user", "content": 'Say "2".'}]
CITIES = ["Rome", "Paris", "Oslo", "Lima"]
SHOWN = "Which?\n\nA. Rome\nB. Paris\nC. Oslo\nD. Lima"


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table", "records"])
def test_every_layout_of_pandas_json(read, orient):
    assert pairs(read("a.json", pandas.DataFrame(ROWS).to_json(orient=orient))) == PAIRS


def test_a_dict_of_columns_is_told_from_one_row_of_lists(read):
    assert pairs(read("a.json", json.dumps(pandas.DataFrame(ROWS).to_dict("list")))) == PAIRS
    assert pairs(read("a.json", json.dumps({"prompt": CHAT, "answers": ["2", "two"]}))) == [('Say "2".', ["2", "two"])]


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".zst"])
@pytest.mark.parametrize(("name", "text"), [("a.jsonl", lines(*ROWS)), ("a.csv", CSV)], ids=["jsonl", "csv"])
def test_compressed_text(tmp_path, name, text, suffix):
    with pyarrow.output_stream(tmp_path / (name + suffix)) as file:
        file.write(text.encode())
    assert pairs(read_problems(str(tmp_path / (name + suffix)))) == PAIRS


def test_a_cut_archive_is_refused_and_so_is_one_that_unpacks_to_too_much(read, monkeypatch):
    packed = gzip.compress(lines(*ROWS * 500).encode())
    with pytest.raises(ArenaError, match="Cannot read .*a.jsonl.gz"):
        read("a.jsonl.gz", packed[:-30])
    monkeypatch.setattr(files, "MAX_BYTES", 2 * len(packed))
    with pytest.raises(ArenaError, match="too much text"):
        read("a.jsonl.gz", packed)


@pytest.mark.parametrize("chunk", [1, 2, 3, 7, 2**16])
def test_json_reads_the_same_wherever_its_pieces_end(tmp_path, monkeypatch, chunk):
    rows = [{"question": 'é😀\n"' * n, "answer": [1234**n, None, True, -1.5e-7, 27.0, 1e999]} for n in range(1, 9)]
    monkeypatch.setattr(json_rows, "CHUNK", chunk)
    by_column = {key: [row[key] for row in rows] for key in rows[0]}
    unescaped = json.dumps(rows, indent=1, ensure_ascii=False)
    for text in (json.dumps(rows), unescaped, lines(*rows), json.dumps(by_column, indent=1)):
        (tmp_path / "a.json").write_text(text, encoding="utf-8")
        assert repr([row for _, row in json_rows.json_rows(tmp_path / "a.json", ["answer"])]) == repr(rows)


def test_a_missing_value_that_python_wrote_as_nan_is_read(read):
    assert pairs(read("a.json", json.dumps([row | {"level": float("nan")} for row in ROWS]))) == PAIRS


@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "a.csv"])
def test_a_byte_that_is_not_utf_8_is_named_by_its_line_far_into_a_file(read, name):
    rows = [{"question": f"Q{n}", "answer": n} for n in range(3000)] + [{"question": "Zoë?", "answer": 1}]
    frame = pandas.DataFrame(rows)
    text = {
        "a.json": json.dumps(rows, indent=1, ensure_ascii=False),
        "a.jsonl": frame.to_json(orient="records", lines=True, force_ascii=False),
        "a.csv": frame.to_csv(),
    }[name]
    line = text.count("\n", 0, text.index("ë")) + 1
    with pytest.raises(ArenaError, match=f"{name}, line {line}: the text is not UTF-8"):
        read(name, text.encode("cp1252"))


def test_objects_that_span_lines_are_named_by_their_first_lines(read):
    problems = read("a.json", "\n".join(json.dumps(row, indent=1) for row in ROWS))
    assert [problem.place.rpartition(", ")[2] for problem in problems] == ["line 1", "line 5"]


@pytest.mark.parametrize("start", ['{"question": "Q"', '{"question": "Q",', '{"question"', '{"answer": [1', '{"a":'])
def test_a_first_row_that_is_cut_short_is_named_by_its_own_line(read, start):
    with pytest.raises(ArenaError, match="line 1: not valid JSON.*noticed on line [23]"):
        read("a.jsonl", f"{start}\n{lines(*ROWS)}")


def test_wildcards_and_folders_of_shards(tmp_path, capsys):
    (tmp_path / "data").mkdir()
    for number, row in enumerate(ROWS):
        pandas.DataFrame([row]).to_parquet(tmp_path / f"data/train-0000{number}-of-00002.parquet")
    (tmp_path / "README.md").write_text("About.")
    for spec in (tmp_path, tmp_path / "data", tmp_path / "data/*.parquet", tmp_path / "**/train*"):
        assert pairs(read_problems(str(spec))) == PAIRS
    assert capsys.readouterr().err == ""

    pandas.DataFrame(ROWS[:1]).to_parquet(tmp_path / "data/test-00000-of-00001.parquet")
    (tmp_path / "more.jsonl").write_text(lines(*ROWS))
    with pytest.raises(ArenaError, match="has the splits train, test. Name one"):
        read_problems(str(tmp_path))
    assert pairs(read_problems(f"{tmp_path}@test")) == PAIRS[:1]
    assert "left out 1 of its files, such as more.jsonl" in capsys.readouterr().err
    with pytest.raises(ArenaError, match=r"No such file: .*\*.csv"):
        read_problems(str(tmp_path / "*.csv"))


def test_wildcards_and_splits_are_found_beside_the_recipe(tmp_path):
    (tmp_path / "set").mkdir()
    (tmp_path / "set/a.csv").write_text(CSV)
    config = compose(["+recipe=grpo", "data.train_files='set/*.csv'", "data.val_files='set@train'"], tmp_path)
    make_paths_absolute(config)
    assert pairs(read_problems(config.data.train_files)) == pairs(read_problems(config.data.val_files)) == PAIRS


def test_saved_data_sets(tmp_path):
    data = datasets.Dataset.from_list(ROWS)
    data.save_to_disk(tmp_path / "one")
    datasets.DatasetDict(train=data, test=data.select([1])).save_to_disk(tmp_path / "two")
    assert pairs(read_problems(str(tmp_path / "one"))) == PAIRS
    assert pairs(read_problems(f"{tmp_path / 'two'}@test")) == PAIRS[1:]
    with pytest.raises(ArenaError, match="has the splits train, test"):
        read_problems(str(tmp_path / "two"))


def test_workbooks(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "a.xlsx"
    book.active.append(["Some notes"])
    sheet = book.create_sheet("Sums")
    for row in (["My questions"], [], ["Question", "Answer"], PAIRS[0], [], PAIRS[1], ["Six?", 6]):
        sheet.append(row)
    book.save(path)
    assert pairs(read_problems(str(path))) == [*PAIRS, ("Six?", 6)]
    dates = book.create_sheet("Halves")
    dates.append(["question", "answer"])
    dates.append(["Half of 1?", datetime.datetime(2024, 1, 2)])
    book.save(path)
    with pytest.raises(ArenaError, match="has the sheets Sums, Halves. Name one"):
        read_problems(str(path))
    with pytest.raises(ArenaError, match="row 2: the answer is the date 2024-01-02"):
        read_problems(f"{path}@Halves")


@pytest.mark.parametrize("through_parquet", [False, True], ids=["lists", "arrays"])
def test_structures_in_a_csv_that_pandas_wrote(read, tmp_path, through_parquet):
    golds = [["Paris", "Lutetia's"], {"inputs": ["1 2\n", "3"], "outputs": ["3", "3"]}]
    for gold in golds:
        row = {"prompt": CHAT, "reward_model": {"ground_truth": gold}, "extra_info": {"n": 1}}
        frame = pandas.DataFrame([row])
        frame.to_parquet(tmp_path / "a.parquet")
        frame = pandas.read_parquet(tmp_path / "a.parquet") if through_parquet else frame
        assert read("a.csv", frame.to_csv()) == read_problems(str(tmp_path / "a.parquet"))


def test_an_array_of_texts_is_not_joined_and_one_that_is_cut_short_is_refused(read):
    def written(gold):
        return pandas.DataFrame({"question": ["Q"], "answer": [numpy.array(gold)]}).to_csv()

    assert read("a.csv", written(["a b", "c"]))[0].answer == ["a b", "c"]
    with pytest.raises(ArenaError, match="line 2: 'answer' looks like a list.*cut short"):
        read("a.csv", written(["a"] * 2000))


def test_a_chat_stored_as_json_text(read):
    (problem,) = read("a.parquet", [{"prompt": json.dumps(CHAT), "answer": "2"}])
    assert (problem.text, problem.context) == ('Say "2".', (CHAT[0],))
    assert read("a.jsonl", lines({"question": '[{"a": 1}]', "answer": 1}))[0].text == '[{"a": 1}]'


def test_golds_that_a_format_has_changed(read, tmp_path, capsys):
    with pytest.raises(ArenaError, match="line 2: the comma in the answer 3,5"):
        read("a.tsv", "question\tanswer\nHalf of 7?\t3,5\n")
    assert read("a.tsv", "question\tanswer\nQ\t1,200\n")[0].answer == "1,200"
    assert read("a.csv", 'question,answer\nQ,"3,5"\n')[0].answer == "3,5"
    assert "line 2: a ground truth such as 3,5 is read as a list" in capsys.readouterr().err

    single = pyarrow.float32()
    for kind, gold in ((single, 1234.56), (pyarrow.struct({"target": pyarrow.list_(single)}), {"target": [0.1]})):
        columns = {"question": ["Q"], "answer": pyarrow.array([gold], kind)}
        pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "a.parquet")
        assert read_problems(str(tmp_path / "a.parquet"))[0].answer == gold

    for gold in (r"\frac{1}{2}", r"\boxed{2\times 3}", r"\text{no}", r"x \neq 3"):
        assert read("a.jsonl", f'{{"question": "Q", "answer": "{gold}"}}')[0].answer == gold
        assert "line 1: a LaTeX command in the ground truth had one backslash" in capsys.readouterr().err
    with pytest.raises(ArenaError, match="line 1: not valid JSON.*backslash"):
        read("a.jsonl", r'{"question": "Q", "answer": "\sqrt{2}"}')


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "question,answer,notes\nQ,1,\nAdd 1, 2,3,\n", "line 3: 4 cells"),
        ("a.csv", "question,answer,notes\nAdd 1, 2,3,\nQ,1,\n", "line 2: 4 cells"),
        ("a.csv", 'question,answer\n"Legs of a cat?,4\nA third of 15",5\n', "line 2: broken quoting"),
        (
            "a.parquet",
            [{"problem": "Find x.", "answer": "1", "images": [{"bytes": b"1"}]}],
            "row 1: the column 'images'",
        ),
        ("a.jsonl", lines(ROWS[0] | {"image": ""}, ROWS[1] | {"image": "a.png"}), "line 2: the column 'image'"),
    ],
)
def test_a_row_that_would_be_misread_is_refused(read, name, content, message):
    with pytest.raises(ArenaError, match=message):
        read(name, content)


def test_rows_that_only_look_faulty(read):
    assert pairs(read("a.csv", 'question,answer\n"It costs $1,200\nHow much?",5\n')) == [
        ("It costs $1,200\nHow much?", "5")
    ]
    assert pairs(read("a.tsv", 'question\tanswer\n"Ten\t9\nA 5"\t5\n')) == [('"Ten', "9"), ('A 5"', "5")]
    assert pairs(read("a.csv", "question,answer,notes\nQ,1,,\nR,2,,\n")) == [("Q", "1"), ("R", "2")]


@pytest.mark.parametrize(
    "fields",
    [
        {"subject": "maps", "choices": CITIES, "answer": 1},
        {"options": CITIES, "answer": "B", "answer_index": 1},
        {"options": CITIES, "answer_index": 1},
        {"options": CITIES, "answer": "paris"},
        {"options": [f"{letter}){city}" for letter, city in zip("ABCD", CITIES, strict=True)], "correct": "B"},
        {"options": dict(zip("ABCD", CITIES, strict=True)), "answer": "(b)"},
        {"choices": {"text": CITIES, "label": ["1", "2", "3", "4"]}, "answerKey": "2"},
        dict(zip("ABCD", CITIES, strict=True)) | {"answer": "B"},
        {f"option_{n}": city for n, city in zip("abcd", CITIES, strict=True)} | {"label": 1},
    ],
)
def test_options_join_the_question_and_the_gold_is_a_letter(read, fields):
    row = {"question": "Which?"} | fields
    for name, content in (("a.jsonl", lines(row)), ("a.parquet", [row]), ("a.csv", pandas.DataFrame([row]).to_csv())):
        (problem,) = read(name, content)
        assert (problem.text, problem.answer) == (SHOWN, "B")
        scores = [math.compute_score("", rf"\boxed{{{a}}}", "B", problem.extra)["score"] for a in ("B", "Paris", "A")]
        assert scores == [1, 1, 0]


def test_how_options_are_counted_is_read_from_the_whole_file(read, capsys):
    def golds(*answers, options=CITIES):
        rows = ({"question": "Which?", "choices": options, "answer": answer} for answer in answers)
        return [problem.answer for problem in read("a.jsonl", lines(*rows))]

    assert (golds(0, 1), golds(4, 1), capsys.readouterr().err) == (["A", "B"], ["D", "A"], "")
    assert golds(1, 2) == ["B", "C"] and "count the options from 0, so 1 is B" in capsys.readouterr().err
    assert golds(["A", "C"], "B,D") == ["A, C", "B, D"]
    with pytest.raises(ArenaError, match="line 3: the answer 'E' is none of its options"):
        golds("A", "B", "E")
    with pytest.raises(ArenaError, match="an option's number or its text"):
        golds("2", options=["2", "3", "1"])


def test_columns_that_are_no_options_or_are_shown_already(read):
    row = {"question": "Which?", "choices": CITIES, "answer": 1}
    assert pairs(read("a.jsonl", lines(row | {"question": SHOWN}))) == [(SHOWN, 1)]
    assert pairs(read("a.jsonl", lines(row), options="none")) == [("Which?", 1)]
    assert pairs(read("a.csv", "question,a,b,c,answer\nSum?,10,20,30,60\n")) == [("Sum?", "60")]


def packed(tests):
    return base64.b64encode(zlib.compress(pickle.dumps(json.dumps(tests)))).decode()


DOUBLE = "def double(n):\n    return 2 * n"
METHOD = "class Solution:\n    def double(self, n: int) -> int:\n        return 2 * n"
PRINT = "print(2 * int(input()))"
ASSERTS = ["assert double(2) == 4", "assert double(5) == 10"]
CONTEST = {"question_title": "Double", "question_content": "Double it.", "platform": "own", "starter_code": ""}
CODE_SETS = {
    "MBPP": (
        {"task_id": 1, "text": "Double it.", "code": DOUBLE, "test_list": ASSERTS, "test_setup_code": ""},
        DOUBLE,
    ),
    "MBPP, sanitized": ({"prompt": "Double it.", "code": DOUBLE, "test_imports": [], "test_list": ASSERTS}, DOUBLE),
    "HumanEval": (
        {"prompt": 'def double(n):\n    """Double it."""\n', "canonical_solution": "    return 2 * n\n"}
        | {"test": "def check(f):\n    assert f(2) == 4\n    assert f(5) == 10\n", "entry_point": "double"},
        DOUBLE,
    ),
    "APPS": (
        {"question": "Double it.", "solutions": json.dumps([PRINT]), "starter_code": ""}
        | {"input_output": json.dumps({"inputs": ["2\n", "5\n"], "outputs": ["4\n", "10\n"]})},
        PRINT,
    ),
    "APPS, by call": (
        {"question": "Double it.", "solutions": "", "starter_code": "def double(n):\n\t"}
        | {"input_output": json.dumps({"fn_name": "double", "inputs": [[2], [5]], "outputs": [[4], [10]]})},
        DOUBLE,
    ),
    "LiveCodeBench": (
        CONTEST
        | {"public_test_cases": json.dumps([{"input": "2\n", "output": "4\n", "testtype": "stdin"}]), "metadata": "{}"}
        | {"private_test_cases": packed([{"input": "5\n", "output": "10\n", "testtype": "stdin"}])},
        PRINT,
    ),
    "LiveCodeBench, by call": (
        CONTEST
        | {"starter_code": METHOD.partition("return")[0], "metadata": json.dumps({"func_name": "double"})}
        | {"public_test_cases": json.dumps([{"input": "2", "output": "4", "testtype": "functional"}])}
        | {"private_test_cases": packed([{"input": "5", "output": "10", "testtype": "functional"}])},
        METHOD,
    ),
}


@pytest.mark.parametrize(("row", "program"), CODE_SETS.values(), ids=CODE_SETS)
def test_code_data_sets_need_no_settings(read, row, program, bubblewrap):
    def score(answer):
        return code.compute_score(problem.source, answer, problem.answer, problem.extra)["score"]

    for name, content in (("a.parquet", [row]), ("a.csv", pandas.DataFrame([row]).to_csv())):
        (problem,) = read(name, content)
        assert problem.source == "code" and "Double it." in problem.text and "10" not in problem.text
        assert program == PRINT or "double(" in problem.text
        assert score(f"```python\n{program}\n```") == 1
        assert score(f"```python\n{program.replace('2 *', '2 +')}\n```") == 0
        assert "solution" not in problem.extra or score(code.right_answer(problem.answer, problem.extra)) == 1


def test_code_problems_without_tests_are_counted_and_a_pickle_is_never_run(read, capsys, tmp_path):
    apps = CODE_SETS["APPS"][0]
    assert len(read("a.jsonl", lines(apps, apps | {"input_output": ""}))) == 1
    assert "left out 1 problems that have no tests, the first at line 2" in capsys.readouterr().err
    makes_a_folder = f"cos\nmkdir\n(V{tmp_path / 'made'}\ntR.".encode()
    row = CODE_SETS["LiveCodeBench"][0] | {
        "private_test_cases": base64.b64encode(zlib.compress(makes_a_folder)).decode()
    }
    with pytest.raises(ArenaError, match="line 1: private_test_cases holds neither"):
        read("a.jsonl", lines(row))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "tests",
    [[{"input": "2", "output": "4"}], {"inputs": [["2"]], "outputs": [["4"]]}, ASSERTS, {"assert_case": ASSERTS}],
)
def test_any_form_of_tests_makes_a_code_problem(read, tests):
    for gold in (tests, json.dumps(tests)):
        assert read("a.jsonl", lines({"question": "Double it.", "tests": gold}))[0].source == "code"


def test_trivia_qa(read):
    gold = {"aliases": ["The Big Apple"], "normalized_aliases": ["big apple"], "value": "New York", "type": "Entity"}
    row = {"question": "Which city?", "question_id": "q1", "entity_pages": {"title": ["x"]}, "answer": gold}
    (problem,) = read("a.parquet", [row])
    assert problem.source == "qa" and qa.compute_score("", "Big Apple", problem.answer)["score"] == 1


def test_share_gpt(read):
    said = [("system", "Be brief."), ("human", "1 + 1?"), ("gpt", "2"), ("human", "And 2 + 2?"), ("gpt", r"\boxed{4}")]
    row = {"id": "c1", "conversations": [{"from": who, "value": text} for who, text in said]}
    (problem,) = read("a.json", json.dumps([row]))
    assert (problem.text, problem.answer) == ("And 2 + 2?", r"\boxed{4}")
    assert [message["role"] for message in problem.context] == ["system", "user", "assistant"]
    assert read("a.json", json.dumps([row | {"answer": "4"}]))[0].answer == "4"


def write_many(path, count):
    rows = [{"question": f"What is {n} + 1? " + "Think. " * 20, "answer": str(n + 1)} for n in range(count)]
    if path.suffix == ".parquet":
        pandas.DataFrame(rows).to_parquet(path)
    else:
        writers = {
            ".csv": lambda: pandas.DataFrame(rows).to_csv(),
            ".json": lambda: json.dumps(rows),
            ".jsonl": lambda: lines(*rows),
            ".wrapped.json": lambda: json.dumps({"version": 1, "data": rows}),
            ".columns.json": lambda: pandas.DataFrame(rows).to_json(),
            ".index.json": lambda: pandas.DataFrame(rows).to_json(orient="index"),
        }
        path.write_text(writers["".join(path.suffixes)]())
    return str(path)


def cost_of(action):
    """CPU seconds, at their least of three, and the peak of Python's memory."""
    seconds = cpu_seconds(action, tries=3)
    tracemalloc.start()
    action()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak


@pytest.mark.parametrize(
    "name", ["a.jsonl", "a.json", "a.wrapped.json", "a.columns.json", "a.index.json", "a.csv", "a.parquet"]
)
def test_cost_grows_with_the_rows_and_stops_at_the_limit(tmp_path, name, monkeypatch):
    few, many = (write_many(tmp_path / f"{count}{name}", count) for count in (1000, 10_000))
    (few_seconds, few_bytes), (seconds, peak) = (cost_of(lambda p=path: read_problems(p)) for path in (few, many))
    # A busy machine's timings vary by half. Quadratic work would show as 100.
    assert seconds < 20 * few_seconds and peak < 11 * few_bytes

    def refuse():
        with pytest.raises(ArenaError, match="over the limit of 100\\."):
            read_problems(many, Columns())

    monkeypatch.setattr(table, "MAX_ROWS", 100)
    assert cost_of(refuse)[1] < peak / 10
