"""Build the BM25 index of a corpus, unless it is up to date."""

import argparse
from pathlib import Path

from verl_arena.results.console import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "corpus",
        nargs="+",
        metavar="CORPUS",
        help="a folder of documents, a JSON lines or parquet file, or OWNER/NAME[:CONFIG][@SPLIT] on the hub",
    )
    parser.add_argument("folder", type=Path, metavar="DIR", help="where the index goes")


def run(args: argparse.Namespace) -> None:
    from verl_arena.rollout_workers.retrieval.corpus import Corpus
    from verl_arena.rollout_workers.retrieval.index import Index

    about = Index.of(Corpus(args.corpus), args.folder).about
    for name, why in about.skipped.items():
        print(f"skipped {printable(name)}: {why}")
    print(f"{args.folder}: {about.passages:,} passages of {about.documents:,} documents")
