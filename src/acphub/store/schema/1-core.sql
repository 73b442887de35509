-- What lists filter and sort by, and each row ready to send.
CREATE TABLE sessions (
    key         INTEGER PRIMARY KEY AUTOINCREMENT,
    created_at  INTEGER NOT NULL,
    digest      BLOB NOT NULL,
    updated_at  INTEGER NOT NULL,
    revision    INTEGER NOT NULL,
    status      TEXT NOT NULL,
    -- It has a running agent or queued prompts, so the next hub must take it up.
    hosted      INTEGER NOT NULL,
    agent       TEXT,
    peer        TEXT,
    name        TEXT,
    parent      TEXT,
    request_key TEXT,
    id          TEXT NOT NULL UNIQUE,
    cwd         TEXT NOT NULL,
    row         BLOB NOT NULL
) STRICT;
CREATE INDEX sessions_by_creation ON sessions (created_at DESC, digest DESC);
CREATE INDEX sessions_by_cwd ON sessions (cwd, created_at DESC, digest DESC);
CREATE INDEX sessions_by_activity ON sessions (updated_at);
CREATE INDEX sessions_by_revision ON sessions (revision);
CREATE INDEX sessions_by_status ON sessions (status, updated_at);
CREATE INDEX sessions_by_agent ON sessions (agent, updated_at);
CREATE INDEX sessions_by_name ON sessions (name) WHERE name IS NOT NULL;
CREATE INDEX sessions_by_parent ON sessions (parent) WHERE parent IS NOT NULL;
CREATE INDEX sessions_by_request ON sessions (request_key) WHERE request_key IS NOT NULL;
CREATE INDEX sessions_hosted ON sessions (hosted) WHERE hosted;

-- The whole record as JSON, apart from the rows so that a list never reads it.
CREATE TABLE records (
    session INTEGER PRIMARY KEY REFERENCES sessions (key) ON DELETE CASCADE,
    data    BLOB NOT NULL
) STRICT;

CREATE TABLE removals (
    revision INTEGER PRIMARY KEY,
    session  INTEGER NOT NULL,
    id       TEXT NOT NULL
) STRICT;

CREATE TABLE batches (
    id       INTEGER PRIMARY KEY,
    session  INTEGER NOT NULL REFERENCES sessions (key) ON DELETE CASCADE,
    position INTEGER NOT NULL,
    count    INTEGER NOT NULL,
    -- Bytes of the journal before this batch, and in it, uncompressed.
    before   INTEGER NOT NULL,
    size     INTEGER NOT NULL,
    at       INTEGER NOT NULL,
    -- How much of the agent's output is in the journal with this batch.
    source   INTEGER NOT NULL,
    plain    INTEGER NOT NULL,
    packed   INTEGER NOT NULL,
    data     BLOB NOT NULL
) STRICT;
CREATE UNIQUE INDEX batches_by_position ON batches (session, position);

-- A prompt is kept here until its turn ends; its outcome stays, to answer a resend.
CREATE TABLE turns (
    session INTEGER NOT NULL REFERENCES sessions (key) ON DELETE CASCADE,
    id      TEXT NOT NULL,
    outcome BLOB,
    prompt  BLOB,
    UNIQUE (session, id)
) STRICT;

CREATE TABLE tokens (
    name       TEXT PRIMARY KEY,
    digest     BLOB NOT NULL UNIQUE,
    read_only  INTEGER NOT NULL,
    created_at INTEGER NOT NULL
) STRICT;

CREATE TABLE memos (
    key   TEXT PRIMARY KEY,
    value ANY NOT NULL
) STRICT;
