"""Build the BM25 index of a corpus, unless it is up to date."""

import argparse
from pathlib import Path

from verl_arena.results.console import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "corpus",
        nargs="+",
        metavar="CORPUS",
        help="a folder of documents, a table, a wildcard, or OWNER/NAME[:CONFIG][@SPLIT] on the hub",
    )
    parser.add_argument("folder", type=Path, metavar="DIR", help="where the index goes")
    parser.add_argument("--dense", metavar="MODEL", help="also embed the passages with this e5 model")


def run(args: argparse.Namespace) -> None:
    from verl_arena.rollout_workers.retrieval import Corpus, DenseIndex, Index

    index = Index.of(Corpus(args.corpus), args.folder)
    if args.dense:
        DenseIndex(index, args.dense)
    about = index.about
    for note in about.notes:
        print(f"note: {printable(note)}")
    for name, why in about.skipped.items():
        print(f"skipped {printable(name)}: {why}")
    print(f"{args.folder}: {about.passages:,} passages of {about.documents:,} documents")
