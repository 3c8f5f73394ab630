"""Serve a run's whole workflow, or each of its roles, as an OpenAI-compatible endpoint.

verl-arena serve runs/agon-demo                                     on the embedded sampler
verl-arena serve runs/mine --roles                                  each role under its name, for your own program
verl-arena serve runs/mine --endpoint http://127.0.0.1:8000/v1      in front of vLLM, which holds the policies
"""

import argparse
import asyncio
import os
import socket
import sys

from verl_arena.errors import ArenaError
from verl_arena.results.metrics import seating_name
from verl_arena.tools import targets
from verl_arena.tools.samplers import sampling

KEY_VARIABLE = "VERL_ARENA_API_KEY"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    targets.add_target_arguments(parser)
    parser.add_argument("--roles", action="store_true", help="serve each role as a model, and run no workflow")
    parser.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    parser.add_argument("--port", type=int, default=8080, help="0 picks a free port (default: %(default)s)")
    parser.add_argument("--api-key", metavar="KEY", help=f"the key that clients must send (default: ${KEY_VARIABLE})")
    parser.add_argument(
        "--max-request-bytes", type=targets.positive, default=2**20, metavar="N", help="default: %(default)s"
    )


def run(args: argparse.Namespace) -> None:
    target = targets.find_target(args)
    try:
        family = socket.AF_INET6 if ":" in args.host else socket.AF_INET
        listener = socket.create_server((args.host, args.port), family=family)
    except (OSError, OverflowError) as error:
        raise ArenaError(f"Cannot listen on {args.host}, port {args.port}: {error}") from None
    with listener:
        asyncio.run(_serve(target, args, listener))


async def _serve(target: targets.Target, args: argparse.Namespace, listener: socket.socket) -> None:
    import uvicorn

    from verl_arena.tools.chat_api import chat_app, roles_app

    arena = target.arena()
    if arena.game and not args.roles:
        raise ArenaError(f"{target.name} is a game, which has no answer to serve. Use --roles, or verl-arena export.")
    name = target.config.trainer.experiment_name
    first, *others = target.seatings()
    models = {name: first} | {f"{name}:{seating_name(seating)}": seating for seating in [first, *others] if others}
    key, (host, port) = args.api_key or os.environ.get(KEY_VARIABLE), listener.getsockname()[:2]
    if not key and host not in ("127.0.0.1", "::1"):
        print(f"warning: anyone who can reach {host} can use this server. Set {KEY_VARIABLE}.", file=sys.stderr)
    async with sampling(arena, target, args):
        if args.roles:
            app = roles_app(arena, first, key, args.max_request_bytes)
            names = [f"{role} ({policy})" if policy != role else role for role, policy in first.items()]
        else:
            app, names = chat_app(arena, models, key, args.max_request_bytes), list(models)
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=5)
        address = f"[{host}]" if ":" in host else host
        print(f"{target.name} is at http://{address}:{port}/v1 as {', '.join(names)}", flush=True)
        await uvicorn.Server(config).serve([listener])
