-- What has landed, and what waits to. Columns are described in landings.py and merge_queue.py.

CREATE TABLE landings (
    id INTEGER PRIMARY KEY,
    epic TEXT NOT NULL,
    bead TEXT NOT NULL,
    session TEXT,
    onto TEXT NOT NULL,
    "commit" TEXT NOT NULL,
    at REAL NOT NULL,
    undone_by TEXT,
    UNIQUE (bead, epic, "commit")
);
CREATE INDEX landings_by_epic ON landings (epic);

CREATE TABLE epic_tips (epic TEXT PRIMARY KEY, tip TEXT NOT NULL, at REAL NOT NULL);

CREATE TABLE closings (
    bead TEXT PRIMARY KEY,
    actor TEXT NOT NULL,
    reason TEXT NOT NULL,
    at REAL NOT NULL
);

CREATE TABLE merge_queue (
    place INTEGER PRIMARY KEY AUTOINCREMENT,
    session TEXT NOT NULL UNIQUE,
    epic TEXT NOT NULL,
    head TEXT NOT NULL,
    verified INTEGER NOT NULL,
    runner TEXT NOT NULL,
    files TEXT NOT NULL,
    state TEXT NOT NULL,
    since REAL NOT NULL,
    told TEXT,
    failed_tree TEXT,
    failure TEXT NOT NULL,
    verdict TEXT
);
CREATE INDEX queued ON merge_queue (epic) WHERE state != 'judged';
