"""acphub: the hub for coding-agent sessions that never chokes on size."""

__version__ = "0.2.1"
