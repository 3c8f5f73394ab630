"""The process that workers are forked from: a copy of the driver, made before that has threads or a run's state."""

import contextlib
import gc
import json
import os
import runpy
import select
import signal
import socket
import struct
import sys
import threading
import traceback
import uuid
from collections.abc import Callable


def start_server(prepare: Callable[[], None], prepare_worker: Callable[[], None]) -> str:
    """Returns its address. It calls `prepare` once, and ends with this process.

    Each worker calls `prepare_worker` once it has its environment.
    """
    address = f"verl-arena-{uuid.uuid4().hex}"
    lifeline, held = os.pipe()
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"\0{address}")
        listener.listen()
        sys.stdout.flush()
        sys.stderr.flush()
        if os.fork() == 0:
            try:
                os.close(held)
                _detach()
                prepare()
                if connection := _serve(listener, lifeline):
                    _become_worker(connection, prepare_worker)
            except Exception:
                traceback.print_exc()
            finally:
                # Never back into the driver's own code.
                with contextlib.suppress(OSError, ValueError):
                    sys.stdout.flush()
                    sys.stderr.flush()
                os._exit(0)
    os.close(lifeline)
    return address


def _detach() -> None:
    """From the terminal and its Ctrl-C."""
    os.setsid()
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nothing, stream)
    os.close(nothing)


def _serve(listener: socket.socket, lifeline: int) -> socket.socket | None:
    """Returns in each fork, with its client's connection. In the server itself it returns None, at the end."""
    # A collection writes to every object that it looks at, which would give each fork its own copy of their pages.
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while lifeline not in select.select([listener.fileno(), lifeline], [], [])[0]:
        connection, _ = listener.accept()
        if _is_ours(connection) and os.fork() == 0:
            listener.close()
            os.close(lifeline)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return connection
        connection.close()
    return None


def _is_ours(connection: socket.socket) -> bool:
    """The address has no file, and so no permissions."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    _, user, _ = struct.unpack("iII", credentials)
    return user == os.getuid()


def _become_worker(connection: socket.socket, prepare: Callable[[], None]) -> None:
    """Take over the client's streams, environment and folder, and run its script."""
    # Ray cleans up after a worker by killing its whole process group.
    os.setsid()
    _, streams, _, _ = socket.recv_fds(connection, 1, 3)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    with connection.makefile("rb") as lines:
        request = json.loads(lines.readline())
    os.environ.update(request["environment"])
    os.chdir(request["folder"])
    prepare()

    connection.sendall(b"!")
    threading.Thread(target=_end_with_client, args=(connection,), daemon=True).start()
    sys.argv = request["argv"]
    runpy.run_path(sys.argv[0], run_name="__main__")


def _end_with_client(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.recv(1)
    os.kill(os.getpid(), signal.SIGKILL)
