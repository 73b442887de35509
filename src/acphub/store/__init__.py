"""The SQLite store: journals, the catalogue of sessions, and what is derived from them."""
