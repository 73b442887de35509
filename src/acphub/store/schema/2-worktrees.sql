-- For a session in a worktree, `sessions.cwd` is its project, so that lists, search and usage count
-- it there. This has the folder that it works in.
CREATE TABLE worktree_sessions (
    session INTEGER PRIMARY KEY REFERENCES sessions (key) ON DELETE CASCADE,
    cwd     TEXT NOT NULL,
    branch  TEXT NOT NULL
) STRICT;
