"""Print the problems of a file, hub data set or preset as JSON lines, as training would read them."""

import argparse
import json
import sys
from collections import Counter

from verl_arena.data import Columns, read_problems
from verl_arena.data.split import text_key


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="a parquet, Arrow, JSON, CSV, TSV or Excel file, a wildcard, FOLDER[@SPLIT], OWNER/NAME[:CONFIG][@SPLIT] "
        "or preset:NAME/SPLIT",
    )
    parser.add_argument(
        "--text", action="append", metavar="COLUMN", help="the problem's column; repeat it to join several"
    )
    parser.add_argument("--answer", metavar="COLUMN", help='the ground truth\'s column, or "none"')
    parser.add_argument("--source", metavar="COLUMN", help="the column passed to the reward as data_source")
    parser.add_argument(
        "--options",
        action="append",
        metavar="COLUMN",
        help='the column of a question\'s options; repeat it if each option has a column, or give "none"',
    )
    parser.add_argument("--system", metavar="COLUMN", help='the system prompt\'s column, or "none"')


def run(args: argparse.Namespace) -> None:
    problems = read_problems(args.files, Columns(args.text, args.answer, args.source, args.options, args.system))
    for problem in problems:
        row = {"id": problem.id, "source": problem.source, "text": problem.text, "answer": problem.answer}
        print(json.dumps(row | ({"context": problem.context} if problem.context else {})))
    sources = ", ".join(f"{name} {count:,}" for name, count in Counter(p.source for p in problems).most_common())
    distinct = len({text_key(problem.text) for problem in problems})
    print(f"Problems: {len(problems):,} ({distinct:,} distinct). Sources: {sources}.", file=sys.stderr)
