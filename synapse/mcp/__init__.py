"""The client side of MCP: the user's servers, whose tools the agent can call."""
