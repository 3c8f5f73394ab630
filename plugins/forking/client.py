"""What Ray starts for a worker: `client.py ADDRESS SCRIPT ARGUMENT...`. It lives as long as the fork that it asks for.

It runs on a bare interpreter, so it may import the standard library only.
"""

import json
import os
import socket
import sys


def main(address: str, *argv: str) -> None:
    request = json.dumps({"argv": argv, "environment": dict(os.environ), "folder": os.getcwd()})
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(f"\0{address}")
            socket.send_fds(connection, [b"!"], [0, 1, 2])
            connection.sendall(request.encode() + b"\n")
            forked = connection.recv(1)
        except OSError:
            forked = b""
        if not forked:
            # The server has gone, as when one of its imports failed. An ordinary worker will say why.
            os.execv(sys.executable, [sys.executable, *argv])
        connection.recv(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
