-- A record names the state of its session and of its turn, and its row has the last outcome.
CREATE TEMP TABLE patches AS
WITH old AS (
    SELECT key, status, CAST(data AS TEXT) AS data,
        (SELECT CAST(outcome AS TEXT) FROM turns WHERE session = key AND outcome IS NOT NULL
         ORDER BY rowid DESC LIMIT 1) AS response
    FROM sessions JOIN records ON session = key
    WHERE hosted OR status IN ('closed', 'failed') OR key IN (SELECT session FROM turns)
)
SELECT key,
    CASE
        WHEN status = 'failed' OR response -> '$.error' IS NOT NULL THEN 'failed'
        WHEN response IS NULL THEN NULL
        WHEN response ->> '$.result.stopReason' = 'cancelled' THEN 'cancelled'
        WHEN response ->> '$.result.stopReason' IN ('refusal', 'max_tokens', 'max_turn_requests')
            THEN 'failed'
        ELSE 'done'
    END AS outcome,
    json_object(
        'life', iif(status = 'closed', 'closed', NULL),
        'summary', NULL,
        'prefaces', iif(
            data ->> '$.hosting.summary' IS NULL, NULL, json_array(data ->> '$.hosting.summary')
        ),
        'turn', json_patch(data -> '$.hosting.process.turn', iif(
            data -> '$.hosting.process.turn' IS NULL, NULL, json_object(
                'phase', iif(data ->> '$.hosting.process.cancelled', 'cancelling', 'running'),
                'request_id', data ->> '$.hosting.process.request_id',
                'prefaces', data ->> '$.hosting.summary' IS NOT NULL
            )
        ))
    ) AS hosting
FROM old;

UPDATE records SET data = CAST(json_patch(
    json_remove(CAST(data AS TEXT), '$.hosting.process.turn', '$.hosting.process.cancelled'),
    json_object('outcome', outcome, 'hosting', json(hosting))
) AS BLOB) FROM patches WHERE session = patches.key;

UPDATE sessions SET row = CAST(json_set(CAST(row AS TEXT), '$._meta.acphub.outcome', outcome) AS BLOB)
FROM patches WHERE sessions.key = patches.key;

DROP TABLE patches;
