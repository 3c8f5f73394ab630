"""An MCP server for the tests: `mcp_server.py JOURNAL [PORT]`. The journal gets a line for its start and each note."""

import os
import sys
import time

from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("tests", log_level="ERROR")
READ_ONLY = ToolAnnotations(read_only_hint=True)


def write(line):
    with open(sys.argv[1], "a") as journal:
        print(line, file=journal)


@server.tool(annotations=READ_ONLY)
def double(n: int) -> int:
    """Doubles."""
    write(f"double {n}")
    return 2 * n


@server.tool()
def note(text: str) -> str:
    """Writes a note."""
    write(f"note {text}")
    if text == "crash":
        os._exit(1)
    if text == "hang":
        time.sleep(3)
    return "noted " + os.environ.get("NOTE_SUFFIX", "")


if __name__ == "__main__":
    write(f"start {os.getpid()}")
    if len(sys.argv) > 2:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[2]))
    else:
        server.run()
