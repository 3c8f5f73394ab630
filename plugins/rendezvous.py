"""Where the ranks of a process group listen for each other. They do not authenticate, so no wider than they must."""

import functools
import ipaddress
import socket

from torch.distributed import TCPStore

ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "VLLM_HOST_IP": "127.0.0.1"}
"""The environment for ranks that are all on one node."""


@functools.cache
def open_store(host: str, port: int) -> TCPStore:
    """Listen on this address alone, for the life of the process. Rank 0 calls it before `init_process_group`.

    torch's own store would listen on every interface. It shares one server among all `multi_tenant` stores of a
    process that name the same port, and so opens no other.
    """
    address = ipaddress.ip_address(socket.getaddrinfo(host.strip("[]"), port)[0][4][0])
    family = socket.AF_INET6 if address.version == 6 else socket.AF_INET
    listener = socket.create_server((str(address), port), family=family)
    return TCPStore(
        str(address),
        port,
        is_master=True,
        wait_for_workers=False,
        multi_tenant=True,
        master_listen_fd=listener.detach(),
    )
