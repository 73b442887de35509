-- A token in a backup may have been revoked since, so it is refused until the owner resumes it.
ALTER TABLE tokens ADD COLUMN suspended INTEGER NOT NULL DEFAULT 0;

-- A backup in format 1 is a store in use that has no identity. It does not say where it came from.
INSERT INTO memos SELECT 'backup_of', ''
WHERE NOT EXISTS (SELECT 1 FROM memos WHERE key = 'identity')
    AND EXISTS (SELECT 1 FROM sessions UNION ALL SELECT 1 FROM tokens);
UPDATE tokens SET suspended = 1 WHERE EXISTS (SELECT 1 FROM memos WHERE key = 'backup_of');
