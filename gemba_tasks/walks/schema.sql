CREATE TABLE walks (
    id INTEGER PRIMARY KEY,
    since REAL NOT NULL,
    started_at REAL NOT NULL,
    ended_at REAL
);
CREATE UNIQUE INDEX open_walk ON walks ((ended_at IS NULL)) WHERE ended_at IS NULL;

-- Columns are described in store.py.
CREATE TABLE walk_items (
    walk INTEGER NOT NULL,
    number INTEGER NOT NULL,
    key TEXT NOT NULL,
    kind TEXT NOT NULL,
    bead TEXT NOT NULL,
    title TEXT NOT NULL,
    detail TEXT NOT NULL,
    at REAL NOT NULL,
    escalation TEXT,
    decision TEXT,
    note TEXT NOT NULL DEFAULT '',
    outcome TEXT NOT NULL DEFAULT '',
    PRIMARY KEY (walk, number)
);
CREATE INDEX walk_items_by_bead ON walk_items (bead);
