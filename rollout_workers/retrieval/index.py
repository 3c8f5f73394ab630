"""A BM25 index on disk, by Tantivy. It is memory-mapped, so the processes of a machine share one copy."""

import hashlib
import itertools
import json
import textwrap
import unicodedata
from array import array
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import tantivy
from filelock import FileLock

from verl_arena.errors import ArenaError, explained
from verl_arena.rollout_workers.retrieval.corpus import Corpus
from verl_arena.rollout_workers.retrieval.passages import Passage
from verl_arena.text.scripts import UNSPACED
from verl_arena.utils.files import written_aside
from verl_arena.utils.notices import notice
from verl_arena.utils.progress import counting, doing

FORMAT = 2
"""It folds Unicode's variants together, and splits scripts without spaces. Format 1 is searched as it was built."""
MAX_QUERY_WORDS = 256
_MANIFEST, _TERMS, _DOCUMENTS = "index.json", "bm25", "documents.npy"


@dataclass(frozen=True)
class About:
    """The index's manifest."""

    corpus: list[str]
    stamp: str
    digest: str
    """Of the passages themselves, so it survives moving or copying the corpus."""
    passages: int
    documents: int
    skipped: dict[str, str]
    format: int = FORMAT
    notes: list[str] = field(default_factory=list)

    def is_of(self, corpus: Corpus) -> bool:
        """Tell whether the corpus is the indexed one: at the same place, or with the same passages at another."""
        if corpus.continues(self.corpus):
            return True
        digest = hashlib.blake2b(digest_size=8)
        # One passage too many settles it, however large the corpus is.
        for passage in itertools.islice(corpus, self.passages + 1):
            digest.update(_as_stored(_fields(passage)))
        return digest.hexdigest() == self.digest


class OtherCorpus(ArenaError):
    """A folder holds the index of another corpus than the one to be indexed."""


class Index:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.about = _read_about(folder)
        self._has_warned = False
        with explained(f"The index in {folder} is damaged; delete it to have it rebuilt", (OSError, ValueError)):
            index = tantivy.Index.open(str(folder / _TERMS))
            self.documents = np.load(folder / _DOCUMENTS, mmap_mode="r")
            """The number of each passage's document."""
        self._schema = index.schema
        self._searcher = index.searcher()
        self._analyzer = _analyzer()

    @classmethod
    def of(cls, corpus: Corpus, folder: Path) -> "Index":
        """The corpus's index, built first if the folder has none or the corpus has changed or moved."""
        folder = folder.expanduser().resolve()
        if folder.exists() and not (folder / _MANIFEST).is_file() and (folder.is_file() or any(folder.iterdir())):
            raise ArenaError(f"{folder} exists and is not an index. Name a new or an empty folder.")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f".{folder.name}.lock")):
            about = _read_about(folder) if (folder / _MANIFEST).exists() else None
            if not about or about.stamp != corpus.stamp():
                if about and not about.is_of(corpus):
                    other = textwrap.shorten(", ".join(about.corpus), 400)
                    raise OtherCorpus(
                        f"{folder} holds the index of another corpus, {other}. Name another folder, or delete that one."
                    )
                # The manifest's name sorts last, so it is replaced last. Other files in the folder stay.
                with written_aside(folder, merge=True) as aside:
                    _build(corpus, aside)
            return cls(folder)

    def __len__(self) -> int:
        return self.about.passages

    def passage(self, row: int) -> Passage:
        (hit,) = self._searcher.search(tantivy.Query.term_query(self._schema, "row", row), 1).hits
        return self._stored(hit[1])

    def search(self, query: str, count: int = 3) -> list[Passage]:
        """The best passages first. The query is plain words: nothing in it is syntax."""
        words = self._analyzer.analyze(self._as_indexed(encodable(query)))[:MAX_QUERY_WORDS]
        terms = [(tantivy.Occur.Should, tantivy.Query.term_query(self._schema, "words", w, "freq")) for w in words]
        hits = self._searcher.search(tantivy.Query.boolean_query(terms), min(count, len(self)), count=False).hits
        return [self._stored(address) for _, address in hits]

    def _as_indexed(self, query: str) -> str:
        if self.about.format > 1:
            return _spaced(query)
        if UNSPACED.search(query) and not self._has_warned:
            self._has_warned = True
            notice(f"{self.folder} finds words only between spaces. Delete it to have it rebuilt for this script.")
        return unicodedata.normalize("NFC", query)

    def _stored(self, address: tantivy.DocAddress) -> Passage:
        return Passage(*json.loads(self._searcher.doc(address)["passage"][0]))


def _read_about(folder: Path) -> About:
    try:
        fields = json.loads((folder / _MANIFEST).read_text(encoding="utf-8"))
        if fields["format"] > FORMAT:
            raise ArenaError(f"{folder} has format {fields['format']}, from a newer verl-arena. Upgrade.")
        return About(**fields)
    except (OSError, ValueError, KeyError, TypeError):
        raise ArenaError(f"{folder} is not an index. Build one with `verl-arena index CORPUS DIR`.") from None


def _analyzer() -> tantivy.TextAnalyzer:
    builder = tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.simple())
    filters = tantivy.Filter
    for step in (filters.remove_long(80), filters.lowercase(), filters.ascii_fold(), filters.stopword("english")):
        builder = builder.filter(step)
    return builder.filter(filters.stemmer("english")).build()


def _spaced(text: str) -> str:
    """Where a script has no spaces, each character is a word, and so is each pair of neighbours."""

    def words(run: str) -> str:
        return f" {' '.join(run)} {' '.join(run[at : at + 2] for at in range(len(run) - 1))} "

    return text if text.isascii() else UNSPACED.sub(lambda run: words(run[0]), unicodedata.normalize("NFKC", text))


def encodable(text: str) -> str:
    """JSON can spell half of a surrogate pair, which is no text to Tantivy or to a tokenizer."""
    return text.encode(errors="replace").decode()


def _build(corpus: Corpus, folder: Path) -> None:
    (folder / _TERMS).mkdir(parents=True)
    schema = tantivy.SchemaBuilder().add_text_field("words", tokenizer_name="english", index_option="freq")
    schema = schema.add_integer_field("row", indexed=True).add_bytes_field("passage", stored=True)
    index = tantivy.Index(schema.build(), str(folder / _TERMS))
    index.register_tokenizer("english", _analyzer())
    stamp = corpus.stamp()
    digest = hashlib.blake2b(digest_size=8)
    names, ids = array("q"), array("q")
    # One thread keeps the passages in order, and with it the order of equal scores.
    with index.writer(num_threads=1) as writer, doing("indexing", unit="passages") as task:
        for row, passage in enumerate(counting(corpus, task)):
            fields = _fields(passage)
            stored = _as_stored(fields)
            entry = tantivy.Document()
            entry.add_text("words", _spaced(f"{fields[1]}\n{fields[2]}"))
            entry.add_integer("row", row)
            entry.add_bytes("passage", stored)
            writer.add_document(entry)
            digest.update(stored)
            ids.frombytes(_hashed(fields[0]))
            names.frombytes(_hashed(fields[3]))
    if not names:
        skipped = "".join(f"\n  {name}: {why}" for name, why in list(corpus.skipped.items())[:20])
        raise ArenaError(f"The corpus {', '.join(corpus.specs)} holds no passages.{skipped}")
    distinct, numbers = np.unique(names, return_inverse=True)
    np.save(folder / _DOCUMENTS, numbers.astype(np.uint32))
    notes = _repeats(ids, corpus)
    about = About(corpus.sources(), stamp, digest.hexdigest(), len(names), len(distinct), corpus.skipped, notes=notes)
    (folder / _MANIFEST).write_text(json.dumps(asdict(about), indent=2))


def _fields(passage: Passage) -> list[str]:
    return [encodable(part) for part in vars(passage).values()]


def _as_stored(fields: Sequence[str]) -> bytes:
    return json.dumps(fields, ensure_ascii=False).encode()


def _hashed(name: str) -> bytes:
    return hashlib.blake2b(name.encode(), digest_size=8).digest()


def _repeats(ids: Sequence[int], corpus: Corpus) -> list[str]:
    _, firsts, counts = np.unique(ids, return_index=True, return_counts=True)
    if len(firsts) == len(ids):
        return []
    example = next(itertools.islice(corpus, int(firsts[counts > 1].min()), None)).id
    return [f"{len(ids) - len(firsts):,} passages repeat an earlier one's id, such as {example!r}; all are kept"]
