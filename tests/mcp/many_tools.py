"""An MCP server with a thousand tools."""

from mcp.server.mcpserver import MCPServer


def double(number: int) -> int:
    return number * 2


if __name__ == "__main__":
    server = MCPServer("many")
    for index in range(1000):
        server.add_tool(double, name=f"tool_{index}", description="Doubles a number, at some length. " * 5)
    server.run()
