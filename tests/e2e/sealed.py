"""Run a command on a machine that seems to have a network, and note what listens, is sent and is looked up.

    unshare --net --mount --map-root-user python tests/e2e/sealed.py REPORT COMMAND...

The namespace's one link leads nowhere, so nothing that the command sends can leave.
"""

import json
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

ADDRESS, ROUTER = "192.0.2.1", "192.0.2.254"
NAME_SERVER = "127.0.0.53"
_IPV4 = 0x0800
_POLL_SECONDS = 0.25


def build_network():
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == [], "not sealed"
    for command in (
        "link set lo up",
        "link add eth0 type veth peer name nowhere",
        f"address add {ADDRESS}/24 dev eth0",
        "link set eth0 up",
        "link set nowhere up",
        f"neighbour add {ROUTER} lladdr 02:00:00:00:00:01 dev eth0",
        f"route add default via {ROUTER}",
    ):
        subprocess.run(["ip", *command.split()], check=True)


def serve_names(asked):
    """Be the machine's name server, which knows no name."""
    with tempfile.NamedTemporaryFile("w") as file:
        print("nameserver", NAME_SERVER, file=file, flush=True)
        subprocess.run(["mount", "--bind", file.name, "/etc/resolv.conf"], check=True)
    server = socket.socket(type=socket.SOCK_DGRAM)
    server.bind((NAME_SERVER, 53))

    def answer():
        while True:
            query, sender = server.recvfrom(512)
            labels, place = [], 12
            while length := query[place]:
                labels.append(query[place + 1 : place + 1 + length].decode())
                place += 1 + length
            asked.add(".".join(labels))
            server.sendto(query[:2] + b"\x81\x83" + query[4:], sender)

    threading.Thread(target=answer, daemon=True).start()


def listening(*options):
    rows = subprocess.run(["ss", "-Hltun", *options], capture_output=True, text=True, check=True).stdout.splitlines()
    found = {f"{row[0]} {row[4]}": " ".join(row[6:]) for row in map(str.split, rows)}
    del found[f"udp {NAME_SERVER}:53"]
    return found


def destinations(wire):
    with suppress(BlockingIOError):
        while packet := wire.recv(2048):
            after_header = 4 * (packet[0] & 0x0F)
            yield f"{socket.inet_ntoa(packet[16:20])}:{int.from_bytes(packet[after_header + 2 : after_header + 4])}"


def main(report, *command):
    build_network()
    wire = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
    wire.bind(("nowhere", _IPV4))
    sockets, sent, asked = {}, set(), set()
    serve_names(asked)
    process = subprocess.Popen(command)
    while process.returncode is None:
        with suppress(subprocess.TimeoutExpired):
            process.wait(_POLL_SECONDS)
        if new := {name: "" for name in listening() if name not in sockets}:
            # Naming the processes is slow.
            sockets = new | listening("-p") | sockets
        sent.update(destinations(wire))
    Path(report).write_text(json.dumps({"listening": sockets, "sent": sorted(sent), "asked": sorted(asked)}, indent=1))
    return process.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
