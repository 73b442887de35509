"""The search index: a cursor into every journal, kept in a file of its own."""
