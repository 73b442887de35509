-- Other hubs of the fleet, as last heard.
CREATE TABLE peers (
    name TEXT PRIMARY KEY,
    data BLOB NOT NULL
) STRICT;

-- What is known of a peer's session besides its record.
CREATE TABLE mirrors (
    session INTEGER PRIMARY KEY REFERENCES sessions (key) ON DELETE CASCADE,
    peer    TEXT NOT NULL,
    slot    TEXT NOT NULL,
    mark    INTEGER NOT NULL,
    -- It lacks history that its owner has published.
    behind  INTEGER NOT NULL,
    asking  INTEGER NOT NULL,
    state   BLOB NOT NULL,
    UNIQUE (peer, slot)
) STRICT;
CREATE INDEX mirrors_behind ON mirrors (peer) WHERE behind;
CREATE INDEX mirrors_asking ON mirrors (peer) WHERE asking;
