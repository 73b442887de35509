-- Codes that sign a browser in once. Only their hashes are stored.
CREATE TABLE login_codes (
    digest     BLOB PRIMARY KEY,
    expires_at INTEGER NOT NULL,
    read_only  INTEGER NOT NULL,
    -- How many more wrong guesses a short code outlasts. Null for a link's, which cannot be guessed.
    tries      INTEGER
) STRICT;

-- Where a browser takes Web Push messages, for as long as its token lasts.
CREATE TABLE push_devices (
    token    TEXT PRIMARY KEY REFERENCES tokens (name) ON DELETE CASCADE,
    endpoint TEXT NOT NULL UNIQUE,
    p256dh   TEXT NOT NULL,
    auth     TEXT NOT NULL
) STRICT;

-- The page's list leaves these out without reading any row.
CREATE INDEX sessions_archived ON sessions (updated_at) WHERE archived;
