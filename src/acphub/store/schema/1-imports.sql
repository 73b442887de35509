-- An agent's record of a session, by the agent's own id, and how far it has been converted.
CREATE TABLE transcripts (
    id       TEXT PRIMARY KEY,
    session  INTEGER NOT NULL REFERENCES sessions (key) ON DELETE CASCADE,
    format   TEXT NOT NULL,
    -- Rises with each write, so that an import that started from an older state is refused.
    version  INTEGER NOT NULL,
    -- The journal's length after the last write. Any entry beyond it is the hub's own.
    position INTEGER NOT NULL,
    state    BLOB NOT NULL
) STRICT;
CREATE INDEX transcripts_by_session ON transcripts (session);

-- The files of a transcript. Most have one.
CREATE TABLE originals (
    transcript TEXT NOT NULL REFERENCES transcripts (id) ON DELETE CASCADE,
    number     INTEGER NOT NULL,
    segment    TEXT NOT NULL,
    path       BLOB NOT NULL,
    -- Bytes converted, and bytes archived: an unfinished last line is only the latter.
    converted  INTEGER NOT NULL,
    size       INTEGER NOT NULL,
    PRIMARY KEY (transcript, number)
) STRICT, WITHOUT ROWID;

-- The bytes of an original, as zstd frames whose dictionary is the journal lines made from them.
CREATE TABLE archive (
    transcript TEXT NOT NULL REFERENCES transcripts (id) ON DELETE CASCADE,
    number     INTEGER NOT NULL,
    start      INTEGER NOT NULL,
    position   INTEGER NOT NULL,
    count      INTEGER NOT NULL,
    data       BLOB NOT NULL
) STRICT;
CREATE UNIQUE INDEX archive_by_start ON archive (transcript, number, start);

-- Hashes of the model requests whose usage is counted, since forks and resumes copy them.
CREATE TABLE counted_requests (
    request INTEGER PRIMARY KEY,
    session INTEGER NOT NULL REFERENCES sessions (key) ON DELETE CASCADE
) STRICT;
CREATE INDEX counted_requests_by_session ON counted_requests (session);

-- Each file as it was when last looked at, so that an unchanged one is not opened.
CREATE TABLE seen_files (
    path       BLOB PRIMARY KEY,
    version    TEXT NOT NULL,
    transcript TEXT
) STRICT, WITHOUT ROWID;

-- Sessions that were removed, and stay out. One that an import is replacing has `wanted` set.
CREATE TABLE tombstones (
    id     TEXT PRIMARY KEY,
    wanted INTEGER NOT NULL DEFAULT 0
) STRICT, WITHOUT ROWID;

CREATE TRIGGER keep_tombstones BEFORE DELETE ON sessions WHEN old.peer IS NULL
BEGIN
    INSERT OR IGNORE INTO tombstones (id)
    SELECT old.id
    UNION SELECT id FROM transcripts WHERE session = old.key
    UNION SELECT CAST(data AS TEXT) ->> '$.hosting.agent_session_id' FROM records
        WHERE session = old.key AND instr(data, CAST('"agent_session_id"' AS BLOB));
END;
