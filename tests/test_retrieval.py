"""Corpora, the BM25 index, and the client for a dense retriever."""

import asyncio
import gzip
import json
import threading
import time
import unicodedata
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
from matplotlib.figure import Figure

from tests.support import json_server
from verl_arena import ArenaError, Problem
from verl_arena.rollout_workers.retrieval import DenseIndex, Index, Passage, RetrieverClient, dense
from verl_arena.rollout_workers.retrieval.corpus import Corpus
from verl_arena.rollout_workers.retrieval.passages import WORDS, split
from verl_arena.rollout_workers.retrieval.run_index import existing_index, index_at, updated_index
from verl_arena.storage.run_folder import RunFolder
from verl_arena.tools.main import main
from verl_arena.utils import retry

ROWS = [{"id": "7", "contents": '"Bees"\nBees make honey.'}, {"id": "x", "contents": '"Café"\nIt was serving tea.'}]
PASSAGES = [Passage("7", "Bees", "Bees make honey.", "Bees"), Passage("x", "Café", "It was serving tea.", "Café")]


@pytest.fixture
def lines(tmp_path):
    path = tmp_path / "corpus.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    return path


def test_each_kind_of_table_gives_the_same_passages(lines, tmp_path):
    resaved = tmp_path / "resaved.JSONL"
    resaved.write_bytes(
        b"\xef\xbb\xbf" + lines.read_bytes().replace(b"\n", b"\r\n\r\n").replace(b"contents", b"Contents")
    )
    table = pyarrow.Table.from_pylist([{"id": p.id, "title": p.title, "text": p.text} for p in PASSAGES])
    pyarrow.parquet.write_table(table, tmp_path / "corpus.parquet")
    (tmp_path / "packed.jsonl.gz").write_bytes(gzip.compress(lines.read_bytes()))
    for path in (lines, resaved, tmp_path / "corpus.parquet", tmp_path / "packed.jsonl.gz", tmp_path / "*.parquet"):
        assert list(Corpus(str(path))) == PASSAGES


def test_two_folders_keep_their_files_apart_and_links_are_followed_once(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "notes.txt").write_text(name)
    assert len({passage.document for passage in Corpus([str(tmp_path / name) for name in "ab"])}) == 2
    (tmp_path / "a/link").symlink_to(tmp_path)
    assert [passage.text for passage in Corpus(str(tmp_path / "a"))] == ["a", "b"]


def test_a_folder_is_split_into_titled_passages_and_skipped_files_are_listed(tmp_path):
    files = {
        "plain_notes.txt": "\ufeffOne.\r\n\r\nTwo.".encode(),
        "deep/guide.MD": b"# Guide\nIntro.\n## Setup\n```\n# a comment\n```\n",
        "paper.tex": rb"\title{On Bees}\begin{document}\section{Dance} They \emph{turn} $x^2$. % secret" + b"\n",
        "old.txt": b"caf\xe9",
        "empty.md": b"\n",
        "broken.pdf": b"%PDF-nothing",
        "photo.png": b"\x89PNG",
        ".git/config.txt": b"hidden",
    }
    for name, data in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data)
    figure = Figure()
    figure.text(0.1, 0.5, "Wasps sting")
    figure.savefig(tmp_path / "scan.pdf", metadata={"Title": "Wasps"})
    found = Corpus(str(tmp_path))
    assert [(p.id, p.title, p.text) for p in found] == [
        ("paper.tex#0", "On Bees: Dance", "They turn $x^2$."),
        ("plain_notes.txt#0", "plain notes", "One. Two."),
        ("scan.pdf#0", "Wasps", "Wasps sting"),
        ("deep/guide.MD#0", "Guide", "Intro."),
        ("deep/guide.MD#1", "Guide: Setup", "``` # a comment ```"),
    ]
    assert set(found.skipped) == {"old.txt", "empty.md", "broken.pdf", "photo.png"}
    assert "UTF-8" in found.skipped["old.txt"]


@pytest.mark.parametrize("text", ["A short sentence here. " * 200, "word " * 1000, "字" * 5000])
def test_splitting_loses_nothing_and_keeps_passages_short(text):
    passages = split(text)
    assert "".join("".join(passages).split()) == "".join(text.split())
    assert all(len(passage.split()) <= WORDS and len(passage) <= 8 * WORDS for passage in passages)


def test_the_commands_index_and_search(lines, tmp_path, capsys):
    (tmp_path / "queries.txt").write_text('\ufeffwho SERVED in the cafe?\r\n\r\nhoney AND (title:"\r\nzebra\r\n')
    main(["index", str(lines), str(tmp_path / "index")])
    assert "2 passages" in capsys.readouterr().out
    main(["search", str(tmp_path / "index"), "--queries", str(tmp_path / "queries.txt")])
    assert list(map(json.loads, capsys.readouterr().out.splitlines())) == [["x"], [], ["7"], []]


def test_an_index_is_built_once_and_again_when_the_corpus_changes(lines, tmp_path):
    folder = tmp_path / "index"
    built = (first := Index.of(Corpus(str(lines)), folder)) and (folder / "index.json").stat().st_mtime_ns
    assert Index.of(Corpus(str(lines)), folder).passage(1) == PASSAGES[1]
    assert (folder / "index.json").stat().st_mtime_ns == built
    lines.write_text(json.dumps({"id": 1, "contents": "Ants\nAnts dig."}))
    second = Index.of(Corpus(str(lines)), folder)
    assert [p.id for p in second.search("ants honey")] == ["1"] and second.about.digest != first.about.digest
    lines.write_text('{"id": 1, "body_of_text": "x"}')
    with pytest.raises(ArenaError, match="line 1: found no text"):
        Index.of(Corpus(str(lines)), folder)
    assert len(Index(folder)) == 1
    (folder / "index.json").write_text('{"format": 99}')
    with pytest.raises(ArenaError, match="newer verl-arena"):
        Index(folder)


def test_a_folder_of_other_things_is_never_written_over(lines, tmp_path):
    with pytest.raises(ArenaError, match="is not an index"):
        Index.of(Corpus(str(lines)), tmp_path)


def documents(folder, text):
    folder.mkdir(parents=True)
    (folder / "notes.txt").write_text(text)
    return str(folder)


def test_another_corpus_is_refused_even_under_the_same_relative_name(tmp_path, monkeypatch):
    index = str(tmp_path / "index")
    documents(tmp_path / "one/docs", "Bees make honey.")
    documents(tmp_path / "two/docs", "Ants dig.")
    monkeypatch.chdir(tmp_path / "one")
    main(["index", "docs", index])
    monkeypatch.chdir(tmp_path / "two")
    with pytest.raises(SystemExit, match="holds the index of another corpus, .*one/docs. Name another"):
        main(["index", "docs", index])
    assert Index(Path(index)).passage(0).text == "Bees make honey."


def test_a_corpus_that_has_moved_or_gained_or_lost_a_file_keeps_its_index_folder(tmp_path):
    folder = tmp_path / "index"
    Index.of(Corpus(documents(tmp_path / "docs", "Bees make honey.")), folder)
    moved = (tmp_path / "docs").rename(tmp_path / "moved")
    assert Index.of(Corpus(str(moved)), folder).about.corpus == [str(moved)]

    (moved / "more.txt").write_text("Ants dig.")
    wildcard, folder = f"{moved}/*.txt", tmp_path / "by wildcard"
    assert len(Index.of(Corpus(wildcard), folder)) == 2
    (moved / "more.txt").rename(moved / "other.txt")
    assert Index.of(Corpus(wildcard), folder).about.corpus == [str(moved / "notes.txt"), str(moved / "other.txt")]


def test_a_run_folder_keeps_an_index_for_each_corpus_and_a_shared_folder_refuses_a_second(tmp_path):
    bees, ants = documents(tmp_path / "bees", "Bees make honey."), documents(tmp_path / "ants", "Ants dig.")
    run = RunFolder(tmp_path / "run")
    updated_index(bees, run.path / "index")
    second = existing_index(ants, run.path / "index")
    assert second.passage(0).text == "Ants dig."
    assert updated_index(ants, run.path / "index").folder == second.folder
    assert existing_index(bees, run.path / "index").passage(0).text == "Bees make honey."
    run.write_problems("train", [Problem("", id=second.about.digest)])
    assert index_at(run.path).folder == second.folder

    updated_index(bees, tmp_path / "index")
    with pytest.raises(ArenaError, match="another corpus"):
        updated_index(ants, tmp_path / "index")


def index_of(rows, folder):
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return Index.of(Corpus(str(folder / "rows.jsonl")), folder / "index")


def test_any_script_and_any_encoding_of_an_accent_is_found(tmp_path):
    found_by = {
        "熊猫吃什么": "大熊猫主要吃竹子。",
        "長城": "万里長城位於北方。",
        "ラーメンの店": "駅前においしいラーメン屋があります。",
        "서울": "서울은 한국의 수도입니다.",
        "ภูเก็ต": "เกาะภูเก็ตอยู่ทางใต้",
        "Zürich": unicodedata.normalize("NFD", "Zürich has a lake."),
        unicodedata.normalize("NFD", "Genève"): "Genève has a fountain.",
        "ＧＰＵ": "新しいGPUを買った。",
    }
    index = index_of([{"text": text} for text in found_by.values()], tmp_path)
    assert {query: index.search(query, 1)[0].text for query in found_by} == found_by


def test_missing_titles_merge_nothing_and_repeated_ids_are_reported(tmp_path):
    nan = float("nan")
    rows = [{"id": "a", "title": nan, "text": "One."}, {"id": nan, "title": nan, "text": "Two."}]
    index = index_of([*rows, {"id": "a", "title": "Third", "text": "Three."}, {"id": "b", "text": nan}], tmp_path)
    assert [index.passage(row).contents for row in range(len(index))] == ["One.", "Two.", "Third\nThree."]
    assert index.about.documents == 3 and len(index.about.skipped) == 1
    assert index.about.notes == ["1 passages repeat an earlier one's id, such as 'a'; all are kept"]


@pytest.mark.parametrize(
    ("name", "text", "contents"),
    [
        ("a.tex", r"See \url{x.org/a%20b} now. % no", "a\nSee x.org/a%20b now."),
        ("a.tex", r"\href{x.org/a%20b}{Here}, \verb|5%2| is 1\%.\\% no", "a\nHere (x.org/a%20b), 5%2 is 1%."),
        ("a.tex", "\\begin{verbatim}\nn % 2\n\\end{verbatim} % \\url{no}", "a\nn % 2"),
        ("a.md", "--- \ntitle: 'Bees'  \n\nabstract: They hum.\n---  \nAnd sting.", "Bees\nThey hum. And sting."),
        ("a.md", "---\ntitle: Bees: a life\n---\nThey hum.", "Bees: a life\nThey hum."),
        ("a.md", "---\nNot a field\n---\nText.", "a\n--- Not a field --- Text."),
        ("a.md", "# Learning C#\nText.", "Learning C#\nText."),
    ],
)
def test_a_document_loses_no_text(tmp_path, name, text, contents):
    (tmp_path / name).write_text(text + "\n")
    assert [passage.contents for passage in Corpus(str(tmp_path / name))] == [contents]


def test_dense_retrieval_finds_by_meaning_and_is_built_once(lines, tmp_path, capsys, monkeypatch):
    model, folder = "intfloat/e5-small-v2", tmp_path / "index"
    main(["index", str(lines), str(folder), "--dense", model])
    (vectors,) = folder.glob("*.faiss")
    monkeypatch.setattr(dense, "MAX_PASSAGES", 1)
    by_meaning = DenseIndex(Index(folder), model)
    for query, passage in (("buzzing insects", PASSAGES[0]), ("where to get a hot drink", PASSAGES[1])):
        assert (Index(folder).search(query), by_meaning.search(query, 9)[0]) == ([], passage)
    assert str(vectors) in Path("/proc/self/maps").read_text()

    lines.write_text(lines.read_text().replace("honey", "wax"))
    with pytest.raises(ArenaError, match="over dense retrieval's limit of 1"):
        DenseIndex(Index.of(Corpus(str(lines)), folder), model)
    monkeypatch.undo()
    main(["search", str(folder), "candles", "-k", "1", "--dense", model])
    assert "Bees make wax." in capsys.readouterr().out and len(list(folder.glob("*.faiss"))) == 1


def retrieve(replies, monkeypatch):
    """A reply of None comes too late."""
    monkeypatch.setattr(retry, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(retry, "WAIT_MINUTES", 0.9 / 60)

    def answer(request):
        assert (request.path, request.json) == ("/retrieve", {"queries": ["q"], "topk": 3, "return_scores": True})
        return reply if (reply := replies.pop(0)) else time.sleep(1.5)

    with json_server(answer) as url:
        return asyncio.run(RetrieverClient(url, timeout=1).search("q"))


def test_the_client_outlasts_a_slow_answer_and_a_failure(monkeypatch):
    scored = {"result": [[{"document": ROWS[0], "score": 1.0}, ROWS[1]]]}
    assert retrieve([None, 503, scored], monkeypatch) == PASSAGES


@pytest.mark.parametrize("reply", [{"result": []}, {"result": [[]]}])
def test_an_empty_answer_is_no_error(reply, monkeypatch):
    assert retrieve([reply], monkeypatch) == []


@pytest.mark.parametrize(
    ("replies", "message"),
    [
        ([500, 500, None], "Gave up on .* after 3 attempts.*no answer within 1 s"),
        ([404], "status 404"),
        ([{"hits": 1}], "hits"),
    ],
)
def test_the_client_gives_up_with_the_reason(replies, message, monkeypatch):
    with pytest.raises(ArenaError, match=message):
        retrieve(replies, monkeypatch)


def test_queries_are_batched_and_a_machines_clients_have_one_request_in_flight():
    busy, sizes = threading.Lock(), []

    def answer(request):
        if not busy.acquire(blocking=False):
            return 404
        sizes.append(len(request.json["queries"]))
        time.sleep(0.05)
        busy.release()
        return {"result": [[{"id": query, "text": "t"}] * request.json["topk"] for query in request.json["queries"]]}

    async def search(url):
        clients = RetrieverClient(url), RetrieverClient(url)
        return await asyncio.gather(*(clients[n % 2].search(f"q{n}", 1 + n % 3) for n in range(512)))

    with json_server(answer) as url:
        found = asyncio.run(search(url))
    assert [[passage.id for passage in passages] for passages in found] == [[f"q{n}"] * (1 + n % 3) for n in range(512)]
    assert sizes == [128] * 4
