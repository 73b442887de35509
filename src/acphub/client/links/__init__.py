"""One link to a server, of each kind. A link carries frames and may be lost."""
