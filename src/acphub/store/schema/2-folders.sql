-- A row lists its session's further folders. An editor that found none there would remove them.
UPDATE sessions SET row = CAST(json_set(
    CAST(row AS TEXT), '$.additionalDirectories', json(folders)
) AS BLOB)
FROM (
    SELECT session, CAST(data AS TEXT) -> '$.hosting.additional_directories' AS folders FROM records
)
WHERE key = session AND json_array_length(folders) > 0;
