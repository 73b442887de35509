"""Finding, starting, adopting and ending agent processes."""
