"""Serve a run's report on this machine, with every episode. It follows a run that is still training.

verl-arena view runs/agon-demo              at http://127.0.0.1:8090
verl-arena view runs/agon-demo --port 0     on a free port

To see a run on another machine, forward the port: ssh -L 8090:127.0.0.1:8090 HOST
"""

import argparse
import socket

from verl_arena.errors import ArenaError
from verl_arena.storage.run_folder import RunFolder

_HOST = "127.0.0.1"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run_folder", type=RunFolder, metavar="RUN")
    parser.add_argument("--port", type=int, default=8090, help="0 takes a free one (default: %(default)s)")


def run(args: argparse.Namespace) -> None:
    import uvicorn

    from verl_arena.results.report.server import view_app

    app = view_app(args.run_folder)
    try:
        listener = socket.create_server((_HOST, args.port))
    except (OSError, OverflowError) as error:
        raise ArenaError(f"Cannot listen on port {args.port}: {error}. Name another with --port.") from None
    with listener:
        print(f"{args.run_folder.path} is at http://{_HOST}:{listener.getsockname()[1]}/ (Ctrl-C stops)", flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1)).run([listener])
