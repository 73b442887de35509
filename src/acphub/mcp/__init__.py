"""`acphub mcp`: the hub as tools for an agent. See docs/mcp.md."""
