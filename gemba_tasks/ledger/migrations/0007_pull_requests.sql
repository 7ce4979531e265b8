-- The pull requests that are followed, and their rounds. Columns are described in pull_requests.py.

CREATE TABLE followed (
    bead TEXT PRIMARY KEY,
    branch TEXT NOT NULL,
    url TEXT NOT NULL,
    number INTEGER NOT NULL,
    pushed TEXT NOT NULL,
    fix TEXT,
    rounds INTEGER NOT NULL,
    note TEXT NOT NULL,
    flow_run_id TEXT,
    flow_run_url TEXT,
    asked_at REAL NOT NULL,
    due_at REAL NOT NULL,
    ended_at REAL,
    stuck INTEGER NOT NULL
);

CREATE TABLE rounds (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    url TEXT NOT NULL,
    concerns TEXT NOT NULL,
    text TEXT NOT NULL,
    merge TEXT,
    started_at REAL NOT NULL,
    "commit" TEXT,
    failure TEXT
);
CREATE INDEX rounds_by_url ON rounds (url);
