"""An MCP server for the tests: `mcp_server.py JOURNAL [PORT]`. The journal gets a line for its start and each note."""

import os
import sys
import time

from mcp.server.mcpserver import MCPServer
from mcp.types import CallToolResult, ResourceLink, TextContent, ToolAnnotations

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


if os.environ.get("MORE_TOOLS"):

    @server.tool(annotations=READ_ONLY)
    def forecast() -> CallToolResult:
        """Gives a summary, a link and the figures."""
        summary = TextContent(type="text", text="Mild.")
        link = ResourceLink(type="resource_link", name="map", uri="file:///map.txt")
        return CallToolResult(content=[summary, link], structured_content={"degrees": [18, 21], "town": "Köln"})

    @server.tool(annotations=READ_ONLY)
    def towns() -> list[str]:
        """Lists towns."""
        return ["Lima", "Cusco"]

    @server.tool(annotations=READ_ONLY)
    def settings() -> str:
        """Shows its variables."""
        return f"{os.environ['MORE_TOOLS']} {os.environ['SHOP_AUTH']}"

    @server.tool(annotations=READ_ONLY)
    def fetch() -> CallToolResult:
        """Fails."""
        text = "401 for https://shop.example/items?api_key=made-by-server"
        print(text, file=sys.stderr, flush=True)
        return CallToolResult(content=[TextContent(type="text", text=text)], is_error=True)


if __name__ == "__main__":
    write(f"start {os.getpid()}")
    if len(sys.argv) > 2:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[2]))
    else:
        server.run()
