"""The Agent Client Protocol as bytes and types. Nothing here does I/O."""
