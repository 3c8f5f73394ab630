"""Search an index, as the solver does.

verl-arena search DIR "who built the bridge"    the best passages, to read
verl-arena search DIR --queries FILE            for each line, a JSON list of passage ids
"""

import argparse
import json
import sys
from pathlib import Path

from verl_arena.data.text import read_text
from verl_arena.errors import ArenaError
from verl_arena.results.console import printable
from verl_arena.tools.targets import positive


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="an index, or a SCOPE run folder")
    parser.add_argument("words", nargs="*", metavar="QUERY")
    parser.add_argument("--queries", metavar="FILE", help="one query a line; - reads them from the input")
    parser.add_argument("--top-k", "-k", type=positive, default=3, metavar="K", help="default: %(default)s")
    parser.add_argument("--dense", metavar="MODEL", help="search by this e5 model's vectors, in place of BM25")


def run(args: argparse.Namespace) -> None:
    from verl_arena.rollout_workers.retrieval import DenseIndex
    from verl_arena.rollout_workers.retrieval.run_index import index_at

    if bool(args.words) == bool(args.queries):
        raise ArenaError("Give either a query or --queries FILE.")
    by_words = index_at(args.folder)
    index = DenseIndex(by_words, args.dense) if args.dense else by_words
    if args.words:
        found = index.search(" ".join(args.words), args.top_k)
        shown = (
            f"[{printable(passage.id)}] {printable(passage.title)}\n{printable(passage.text)}" for passage in found
        )
        print("\n\n".join(shown) or "Nothing was found.")
        return
    text = sys.stdin.read() if args.queries == "-" else read_text(Path(args.queries))
    if not text.strip():
        return
    # An empty line gets an empty list, so that the lines stay paired. Those at the end are no queries.
    for query in text.rstrip().split("\n"):
        print(json.dumps([passage.id for passage in index.search(query, args.top_k)]))
