-- What the inbox filters by. A session from before has been seen.
ALTER TABLE sessions ADD COLUMN unread INTEGER NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN archived INTEGER NOT NULL DEFAULT 0;
CREATE INDEX sessions_unread ON sessions (updated_at) WHERE unread;
