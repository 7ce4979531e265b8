-- Changes asked of work, and merges of it. Columns are described in revisions.py and merges.py.

CREATE TABLE revisions (
    key TEXT PRIMARY KEY,
    bead TEXT NOT NULL,
    epic TEXT,
    text TEXT NOT NULL,
    to_merge TEXT,
    start TEXT,
    at REAL NOT NULL,
    flow_run_id TEXT
);
CREATE INDEX revisions_by_bead ON revisions (bead);

-- The notes of earlier walks.
INSERT INTO revisions (key, bead, text, at)
SELECT 'walk-' || walk || '-' || number, bead, note, max(at, started_at)
FROM walk_items JOIN walks ON walks.id = walk
WHERE decision IN ('modify', 'reject') AND escalation IS NULL AND note != ''
ORDER BY walk, number;

CREATE TABLE merges (
    id INTEGER PRIMARY KEY,
    bead TEXT NOT NULL,
    target TEXT NOT NULL,
    onto TEXT NOT NULL,
    head TEXT NOT NULL,
    merged TEXT NOT NULL,
    undo_checkpoint TEXT NOT NULL,
    undo TEXT NOT NULL,
    done INTEGER NOT NULL
);
