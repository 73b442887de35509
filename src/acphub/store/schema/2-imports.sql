-- The version of the readers that made the journal. An older one is read anew from the archive.
ALTER TABLE transcripts ADD COLUMN readers INTEGER NOT NULL DEFAULT 0;
-- When the turn that the transcript leaves unfinished counts as abandoned, or 0.
ALTER TABLE transcripts ADD COLUMN abandoned_at INTEGER NOT NULL DEFAULT 0;
CREATE INDEX transcripts_by_readers ON transcripts (readers);
CREATE INDEX transcripts_unfinished ON transcripts (abandoned_at) WHERE abandoned_at;

-- A session that was read anew, as the steps that will make it. The archive depends on the old
-- journal, so all of the new one is here before the old one goes.
CREATE TABLE staged_steps (
    id         INTEGER PRIMARY KEY,
    transcript TEXT NOT NULL,
    data       BLOB NOT NULL
) STRICT;
CREATE INDEX staged_steps_by_transcript ON staged_steps (transcript);

-- The staged steps are complete, and take the place of the session with this key and record.
CREATE TABLE replacements (
    transcript TEXT PRIMARY KEY,
    session    INTEGER NOT NULL,
    record     BLOB NOT NULL
) STRICT;

-- Files that gave no session may be in a format that is known now.
DELETE FROM seen_files WHERE transcript IS NULL
    OR transcript NOT IN (SELECT id FROM transcripts UNION ALL SELECT id FROM tombstones);
