import argparse
import csv
import datetime
import decimal
import json
import re
import subprocess
import sys
from dataclasses import asdict

import pyarrow
import pyarrow.parquet
import pytest

from verl_arena.data import Columns, files, hold_out, read_problems, table
from verl_arena.errors import ArenaError
from verl_arena.tools import data as verb
from verl_arena.types.problem import Problem

TESTS = {"inputs": ["1 2\n"], "outputs": ["3\n"]}
PAIRS = [("Pad 25, please.", "025"), ('Zoë says "half".\nOf 7?', "3.5")]
CSV = 'question,answer\n"Pad 25, please.",025\n"Zoë says ""half"".\nOf 7?",3.5\n'
ROWS = [{"question": text, "answer": answer} for text, answer in PAIRS]


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.fixture
def read(tmp_path):
    def write_and_read(name, content, **columns):
        path = tmp_path / name
        if isinstance(content, list):
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(content), path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_problems(str(path), Columns(**columns))

    return write_and_read


def pairs(problems):
    return [(problem.text, problem.answer) for problem in problems]


def test_importing_loads_no_heavy_library():
    code = "import sys, verl_arena.data; print({'torch', 'datasets', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_mixed_golds_stay_intact(read):
    golds = ["025", 27.0, ["Paris"], TESTS, json.dumps(TESTS), 0, False, "6 * 12\n#### 72", "2024-01-02", 10**30]
    problems = read("a.jsonl", lines(*({"question": f"Q{i}", "answer": gold} for i, gold in enumerate(golds))))
    assert repr([problem.answer for problem in problems]) == repr(golds)
    assert [i for i, problem in enumerate(problems) if problem.source == "code"] == [3, 4]
    assert problems[0].source == "default"


def test_csv_decodes_only_what_it_cannot_otherwise_hold(tmp_path):
    large = {"inputs": ["1" * 200_000], "outputs": ["1"]}
    cells = ["[1, 2]", "{}", "NA", "1,200", '["Paris"]', json.dumps(large)]
    with open(tmp_path / "a.csv", "w", newline="") as file:
        csv.writer(file).writerows([("question", "answer"), *(("Q", cell) for cell in cells)])
    assert [p.answer for p in read_problems(str(tmp_path / "a.csv"))] == [*cells[:4], ["Paris"], large]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.parquet", ROWS),
        ("a.json", json.dumps(ROWS, indent=2)),
        ("a.json", json.dumps({"version": 1, "data": ROWS})),
        ("a.json", lines(*ROWS)),
        ("a.jsonl", "\ufeff" + lines(ROWS[0]) + "\ufeff\r\n" + lines({}, ROWS[1])),
        ("A.CSV", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("a.csv", CSV.replace("ë", "e\u0308")),
        ("a.csv", "My questions, second draft\n\n" + CSV + ",\n\nquestion,answer\n"),
        ("a.csv", CSV.replace("question,answer", " Problem , Final Answer,")),
        ("a.csv", "sep=;\n" + CSV.replace('",', '";').replace("n,a", "n;a")),
        ("a.tsv", CSV.replace('",', '"\t').replace("n,a", "n\ta").encode("utf-16")),
    ],
)
def test_every_format_gives_the_same_problems_and_ids(read, name, content):
    clean = read("clean.csv", CSV)
    assert pairs(clean) == PAIRS
    assert read(name, content) == clean


def test_tsv_without_quoting(read):
    assert pairs(read("a.tsv", 'question\tanswer\n"Ten" less 1?\t9\n')) == [('"Ten" less 1?', "9")]


def test_verl_layout(read):
    system, user = {"role": "system", "content": "Be brief."}, {"role": "user", "content": "2 + 2? "}
    row = {
        "question": "not this",
        "prompt": [system, user, {"role": "assistant", "content": "4"}],
        "reward_model": {"style": "rule", "ground_truth": "04"},
        "data_source": "sums",
        "extra_info": {"day": datetime.date(2024, 1, 2), "cost": decimal.Decimal("1.50"), "gap": float("nan")},
    }
    (problem,) = read("a.parquet", [row])
    extra = {"day": "2024-01-02", "cost": "1.50", "gap": None}
    assert problem == Problem("2 + 2? ", "04", problem.id, "sums", extra, (system,))
    json.dumps(asdict(problem), allow_nan=False)


def test_choosing_columns(read):
    assert pairs(read("a.csv", "PROBLEM,Solution,Answer\nQ,long,1\n")) == [("Q", "1")]
    assert pairs(read("a.csv", "problem,solution\nQ,long\n")) == [("Q", "long")]
    assert pairs(read("a.csv", "question\nOne?\n", answer="none")) == [("One?", None)]
    row = {"Body": "Two cats.", "Question": "Legs?", "meta": {"gold": 8}, "kind": "pets"}
    (problem,) = read("a.jsonl", lines(row), text=["body", "question"], answer="meta.gold", source="kind")
    assert (problem.text, problem.answer, problem.source) == ("Two cats.\nLegs?", 8, "pets")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "Query,Prompt,Answer\na,b,c\n", r"Query or Prompt.*arena.data.columns.text \(--text.*t, Answer"),
        ("a.csv", "input,answer,target\na,b,c\n", r"answer or target.*arena.data.columns.answer \(--answer"),
        ("a.csv", "question,level\na,1\n", 'no answer column.*"none".*question, level'),
        ("a.csv", "question,answer,answer\na,1,2\n", "line 1: two columns"),
        ("a.csv", CSV + "Add 1, 2,3\n", "a.csv, line 5: 3 cells"),
        ("a.csv", CSV + '"Open,1\nNext,2\n', "a.csv, line 5: broken quoting"),
        ("a.csv", CSV + "Q,\n", "a.csv, line 5: no answer"),
        ("a.csv", "question;answer\nHalf of 7?;3,5\n", "line 2: the comma in the answer 3,5"),
        ("a.csv", CSV.encode("cp1252"), "line 3: the text is not UTF-8"),
        ("a.csv", "question,answer\n", "no problems"),
        ("a.csv", "sep=,\n", "found no text column"),
        ("a.json", "", "no problems"),
        ("a.json", '[\n{"question": "Q"},\n]', "a.json, line 3: not valid JSON"),
        ("a.json", '["Q"]', "item 1: expected an object"),
        ("a.jsonl", lines(ROWS[0]) + '\n{"question": "Q"\n' + lines(ROWS[1]), "a.jsonl, line 3: not valid JSON"),
        ("a.jsonl", lines(ROWS[0], {"answer": 1}), "line 2: no problem text"),
        ("a.jsonl", lines({"question": "Q", "solution": "long"}, ROWS[0]), "line 1: no answer"),
        ("a.jsonl", lines({"prompt": [{"role": "system", "content": "S"}], "answer": 1}), "needs a user message"),
        ("a.parquet", [{"question": "Q", "answer": float("nan")}], "row 1: no answer"),
        ("a.parquet", CSV, "as parquet"),
        ("a.xls", CSV, "not a data file"),
        ("a.xlsx", CSV, "as an Excel workbook"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(read, name, content, message):
    with pytest.raises(ArenaError, match=message):
        read(name, content)


def test_a_misspelt_column_is_refused(read):
    with pytest.raises(ArenaError, match="no column 'anser'.*question, answer"):
        read("a.csv", CSV, answer="anser")


@pytest.mark.parametrize(("module", "limit"), [(table, "MAX_ROWS"), (files, "MAX_BYTES")])
def test_size_limits(read, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 1)
    for name, content in (("a.csv", CSV), ("a.jsonl", lines(*ROWS)), ("a.parquet", ROWS)):
        with pytest.raises(ArenaError, match=f"{name} has .* over the limit of 1\\."):
            read(name, content)


def test_ids_are_unique_across_files_and_independent_of_order(read, monkeypatch, tmp_path):
    first, second = (problem.id for problem in read("a.csv", CSV))
    read("b.jsonl", lines(*reversed(ROWS)))
    monkeypatch.setenv("HOME", str(tmp_path))
    assert [p.id for p in read_problems(["~/b.jsonl", "~/a.csv"])] == [second, first, f"{first}-2", f"{second}-2"]


def test_hold_out_is_seeded_and_ignores_row_order():
    problems = [Problem(f"Q{i}") for i in range(50)]
    train, held = hold_out(problems, 10, seed=1)
    assert len(held) == 10 and train == [problem for problem in problems if problem not in held]
    assert hold_out(problems[::-1], 10, seed=1)[1] == held[::-1] != hold_out(problems[::-1], 10, seed=2)[1]
    assert hold_out(problems, 0, seed=1) == (problems, [])
    with pytest.raises(ArenaError, match="arena.data.held_out"):
        hold_out(problems, 50, seed=1)


def test_hold_out_keeps_copies_together():
    problems = [Problem(text, answer=i) for i in range(20) for text in (f"Sum {i}", f"sum  {i}")]
    train, held = hold_out(problems, 9, seed=0)
    assert len(held) == 10 and not {p.answer for p in train} & {p.answer for p in held}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Serves its `rows` in place of the hub, through the real library's types, and records the `calls`."""
    import datasets

    def load_dataset(path, name=None, *, split, streaming=False, columns=None):
        state.calls.append((path, name, split))
        if state.rows is None:
            raise ConnectionError("offline")
        data = datasets.Dataset.from_list(state.rows)
        return data.select_columns(columns).to_iterable_dataset() if streaming else data

    state = argparse.Namespace(rows=None, calls=[])
    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return state


def test_hub_names(hub):
    hub.rows = ROWS
    assert pairs(read_problems(["me/sums", "hf:me/sums.csv:main@test[:5]"])) == PAIRS * 2
    assert hub.calls == [("me/sums", None, "train"), ("me/sums.csv", "main", "test[:5]")]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("data/train.jsonl", "No such file"),
        ("me/sums", "not a file.*hub.*offline"),
        ("preset:deepmath-hard/test", "DeepMath-103K from the hub failed: offline"),
        ("preset:deepmath-hard", "preset:NAME/train"),
        ("preset:other/train", "arithmetic, codecontests-easy, deepmath-hard"),
        ([], "No data"),
    ],
)
def test_a_spec_that_cannot_be_read(hub, spec, message):
    with pytest.raises(ArenaError, match=message):
        read_problems(spec)


def test_deepmath_hard(hub):
    def rows(name, count, answer, difficulty):
        return [{"question": f"{name} {i}", "final_answer": answer, "difficulty": difficulty} for i in range(count)]

    hub.rows = rows("Keep", 1700, "2", 8.0) * 2 + rows("Keep too", 1700, "\\text{None}", 8.0)
    for index, other in enumerate([("2", 7.5), ("2", 8.5), ("Yes", 8.0), ("\\text{no}", 8.0), ("False.", 8.0)]):
        hub.rows += rows(f"Drop {index}", 50, *other)
    train, test = (read_problems(f"preset:deepmath-hard/{split}") for split in ("train", "test"))
    texts = {problem.text for problem in train + test}
    assert (len(train), len(test), len(texts)) == (3000, 300, 3300)
    assert all(text.startswith("Keep") for text in texts)
    assert hub.calls == [("zwhe99/DeepMath-103K", None, "train")]


def test_codecontests_easy(hub):
    def tests(count):
        return {"input": [f"in {i}" for i in range(count)], "output": [f"out {i}" for i in range(count)]}

    easy = {
        "cf_rating": 1200,
        "input_file": "",
        "output_file": "",
        "public_tests": tests(1),
        "private_tests": tests(30),
    }
    faults = [
        {"cf_rating": 1300},
        {"cf_rating": 0},
        {"input_file": "input.txt"},
        {"private_tests": tests(3)},
        {"public_tests": tests(5), "private_tests": tests(0)},
        {"description": "If there are multiple answers, print any."},
    ]
    hub.rows = [easy | {"description": f"Keep {i}"} for i in range(20)]
    hub.rows += [easy | {"description": f"Drop {i}"} | fault for i, fault in enumerate(faults)]
    train, test = (read_problems(f"preset:codecontests-easy/{split}") for split in ("train", "test"))
    assert len(test) == 2 and sorted(p.text for p in train + test) == sorted(f"Keep {i}" for i in range(20))
    gold = {f"{side}s": tests(1)[side] + tests(19)[side] for side in ("input", "output")}
    assert (test[0].source, test[0].answer) == ("code", gold)


def test_arithmetic_preset():
    from verl_arena.data.arithmetic import word_problems

    assert pairs(read_problems("preset:arithmetic/test")) == pairs(word_problems("test"))


def test_the_differences_preset_holds_out_a_hundred_stories_with_their_numbers():
    train, test = (read_problems(f"preset:differences/{split}") for split in ("train", "test"))
    stories = {re.sub(r"Ana|Ben|Kim|Leo|Mia|Sam|\w+s\b", "", problem.text) for problem in train + test}
    assert (len(train), len(test), len(stories)) == (116, 100, 216)
    for problem in train + test:
        first, second = map(int, re.findall(r"\d", problem.text))
        assert int(problem.answer) == abs(first - second)


def test_the_data_verb(tmp_path, capsys):
    (tmp_path / "a.csv").write_text("a,b,c\nTwo cats.,Legs?,08\n")
    parser = argparse.ArgumentParser()
    verb.add_arguments(parser)
    verb.run(parser.parse_args([str(tmp_path / "a.csv"), "--text", "a", "--text", "b", "--answer", "c"]))
    out, err = capsys.readouterr()
    row = json.loads(out)
    assert row == {"id": row["id"], "source": "default", "text": "Two cats.\nLegs?", "answer": "08"}
    assert err == "Problems: 1 (1 distinct). Sources: default 1.\n"
