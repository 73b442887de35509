"""ACP's Streamable HTTP: connections that outlast requests, and their event streams."""
